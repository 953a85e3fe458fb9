"""The baselines. Each takes a problem and returns an answer, just as a user's method does."""
