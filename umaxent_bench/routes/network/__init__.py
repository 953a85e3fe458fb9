"""Links, turns and their shapes."""
