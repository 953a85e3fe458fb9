"""Blocks of parameters, the search, diagnostics, and a file for each fitting function."""
