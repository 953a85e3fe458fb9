"""Limits on size, checked before anything is allocated. docs/limits.md lists them for users."""

HORIZON = 10**6
STATES = 10**7  # Also elements, symbols and features.
CELLS = 25 * 10**7  # Entries in any one array: 2 GB of float64.
DIAGNOSED_WEIGHTS = 2000
PARAMETRIC = 10**4  # Numbers in one Parametric, each of which costs two calls of its function.
SMOOTHED_FEATURES = 1000
KINDS = 1000
TASKS = 10**5
RESTARTS = 10**4
MAGNITUDE = 1e100  # Leaves room to multiply and square without overflow.
LINKS = 10**6
TURNS = 10**7
TURNS_A_LINK = 250
TANGLE = 16  # The mean number of districts that one borders.
FIXES = 10**7
FIXES_A_TRIP = 10**5
GPS_STD = 1000  # Metres.
TRIALS = 10**6
RESULT_ROWS = 2 * 10**7
SENSED_STATES = 2000
MAP_CELLS = 400
SUITE_HORIZON = 5000
SUITE_STEPS = 25 * 10**6  # The largest size times the horizon.
JOBS = 1024


def check(what: str, size: float, limit: float) -> None:
    if size > limit:
        raise ValueError(f"{what} is {size:,}, above the limit of {limit:,}")
