"""Readers of public data sets, in their original files. docs/real-data.md says where those are."""


class MissingDataError(ValueError):
    """A folder does not hold this data set at all."""
