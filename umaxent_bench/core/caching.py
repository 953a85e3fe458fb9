"""A property that is worked out once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached(Generic[Value]):
    """As `functools.cached_property`, without the lock that it has in Python 3.11.

    A process that forks while another thread holds that lock would hang. Two threads may each work
    the value out, so it must depend on frozen data alone.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._function.__name__, self._function(instance))
        return value
