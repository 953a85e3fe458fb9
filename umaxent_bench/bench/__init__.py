"""The benchmark: methods, worlds, data sets, experiments, the runner and its reports."""
