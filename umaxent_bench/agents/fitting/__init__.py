"""The `fit_` functions for agents, and their estimators."""
