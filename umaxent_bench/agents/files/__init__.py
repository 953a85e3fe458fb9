"""MDPs and tracks in CSV files and in saved fits."""
