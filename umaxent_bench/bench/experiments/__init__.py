"""One module for each experiment: its problem, methods, metrics, claims, and figures as data.

A module that sets `EXPERIMENT` can be named in a suite file; the runner needs no edit.
"""
