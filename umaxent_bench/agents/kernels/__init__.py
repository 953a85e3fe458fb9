"""Compiled planning and smoothing. Callers validate; nothing here checks a bound."""
