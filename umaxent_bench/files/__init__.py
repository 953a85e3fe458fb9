"""Reading and writing: CSV tables, and saved fits."""
