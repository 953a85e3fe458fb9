"""Compiled arithmetic for programs. Callers validate."""
