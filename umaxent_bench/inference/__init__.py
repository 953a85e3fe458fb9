"""From a policy and readings to a likelihood, counts, beliefs and paths."""
