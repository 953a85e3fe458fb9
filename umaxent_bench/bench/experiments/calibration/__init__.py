"""The calibration suite: how often each kind of fit's default intervals cover the truth."""
