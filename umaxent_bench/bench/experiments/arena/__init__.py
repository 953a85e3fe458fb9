"""The benchmark that ranks methods."""
