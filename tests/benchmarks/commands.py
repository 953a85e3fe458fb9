"""What the commands behind the `bench` targets share."""

import os
import sys

from tests.benchmarks.trees import UsageError


def option(name):
    """Return a variable of the make command, such as RANGE. Make passes them in the environment."""
    return os.environ.get(name, "").strip()


def chosen(names, required=True):
    """Return the names that contain ONLY, in any letter case."""
    found = [name for name in names if option("ONLY").lower() in name.lower()]
    if not found:
        message = f"ONLY is {option('ONLY')!r}, which is in none of these names: {', '.join(names)}"
        if required:
            raise UsageError(message)
        print(message)
    return found


def run(main):
    sys.stdout.reconfigure(line_buffering=True)
    try:
        sys.exit(main())
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print(
            "Interrupted. What was stored is kept, and the same command goes on from there.", file=sys.stderr
        )
        sys.exit(130)
