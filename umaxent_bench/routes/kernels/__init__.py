"""Compiled sums over routes. Callers validate; nothing here checks a bound."""
