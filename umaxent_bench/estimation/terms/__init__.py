"""Terms: the parts of a reward beyond its linear features."""
