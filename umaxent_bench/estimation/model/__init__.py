"""The parts of a model that every subject has: its likelihood, its kinds and its learned tables."""
