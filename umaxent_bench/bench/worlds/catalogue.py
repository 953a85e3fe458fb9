"""The built-in worlds, by name."""

from collections.abc import Callable, Mapping

from .binaryworld import binaryworld
from .cliff import cliff
from .drawn_rules import counts, objects
from .fugitive import fugitive
from .garnet import garnet
from .gridworld import gridworld
from .levine import levine
from .objectworld import objectworld
from .patrol import patrol
from .replacement import replacement
from .world import World

WORLDS: Mapping[str, Callable[..., World]] = {
    "Fugitive": fugitive,
    "Gridworld": gridworld,
    "Objectworld": objectworld,
    "Binaryworld": binaryworld,
    "Cliff": cliff,
    "Patrol": patrol,
    "Garnet": garnet,
    "Replacement": replacement,
}
# A suite has these only if it names them.
EVERY_WORLD: Mapping[str, Callable[..., World]] = {
    **WORLDS,
    "Objects": objects,
    "Counts": counts,
    "Levine": levine,
}
