"""Agents in MDPs, seen through sensors."""
