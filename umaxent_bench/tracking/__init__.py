"""The regression tracker, which times any repository's pytest-benchmark tests at two commits side by side."""
