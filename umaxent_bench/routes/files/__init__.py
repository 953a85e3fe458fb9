"""Networks and trips in CSV files and in saved fits."""
