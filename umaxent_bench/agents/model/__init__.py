"""Validated, frozen data: MDPs, sensors and tracks."""
