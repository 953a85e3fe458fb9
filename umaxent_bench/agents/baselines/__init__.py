"""The estimators behind the benchmark's baselines that need the kernels. No public fit uses them."""
