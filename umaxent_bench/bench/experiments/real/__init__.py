"""Experiments on public data sets."""
