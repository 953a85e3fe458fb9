"""The verdicts on the paper's claims, over scenarios drawn from a range of each reconstructed value."""
