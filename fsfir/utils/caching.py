"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_attribute(Generic[Value]):
    """``functools.cached_property`` without its lock.

    On Python 3.11 that lock is shared by all instances of a class. A thread that holds it while it
    waits for the thread pool deadlocks with any worker that needs the same attribute. Here two
    threads may both compute the value, which is harmless because it is deterministic.
    """

    def __init__(self, compute_value: Callable[[Any], Value]) -> None:
        self.compute_value = compute_value
        self.__doc__ = compute_value.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.name, self.compute_value(instance))
