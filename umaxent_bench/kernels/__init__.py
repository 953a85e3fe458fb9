"""Compiled arithmetic: arrays in, arrays out. Callers validate; nothing here checks a bound."""
