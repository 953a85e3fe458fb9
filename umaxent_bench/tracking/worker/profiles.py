"""Where a call's time goes, by the project's own functions."""

import cProfile
from collections import defaultdict
from pathlib import Path
from types import CodeType

_MOST_LEVELS = 40  # Of library code between one of the project's functions and the time that it causes.

Function = CodeType | str  # A built-in function has only a name.


def seconds_by_function(profile: cProfile.Profile, project: Path) -> dict[str, float]:
    """Return each function's own time, with that of the library code that it calls.

    Numba reports a compiled function under its own name when Python calls it. A library function that has
    several callers is shared among them, by the time that their calls took.
    """
    callers = defaultdict[Function, dict[Function, float]](dict)
    unplaced = defaultdict[Function, float](float)
    for entry in profile.getstats():
        unplaced[entry.code] += entry.inlinetime
        for call in entry.calls or ():
            if call.code != entry.code:
                callers[call.code][entry.code] = call.totaltime
    found = defaultdict[str, float](float)
    for _ in range(_MOST_LEVELS):
        level, unplaced = unplaced, defaultdict[Function, float](float)
        for function, seconds in level.items():
            if name := _own_name(function, project):
                found[name] += seconds
            elif total := sum(callers[function].values()):
                for caller, spent in callers[function].items():
                    unplaced[caller] += seconds * spent / total
    return dict(found)


def _own_name(function: Function, project: Path) -> str | None:
    """The name has no folder or line, so that a function that has moved is still the same."""
    if isinstance(function, str) or not function.co_filename.startswith(str(project)):
        return None
    file = Path(function.co_filename)
    place = f"{file.parent.name}/{file.name}" if file.name == "__init__.py" else file.name
    return f"{function.co_qualname.replace('.<locals>', '')} ({place})"
