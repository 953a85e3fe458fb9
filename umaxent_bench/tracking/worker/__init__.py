"""What runs inside each timed process: pytest, with a plug-in that takes its orders from the tracker.

The code under test may be another version of umaxent-bench, so this package is loaded under a name of its
own, and imports only the standard library and pytest.
"""
