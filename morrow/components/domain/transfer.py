"""Transferring ownership of a large in-memory value."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Transfer(Generic[T]):
    """Holds a value until one consumer takes it, so that the caller's stack does not keep it in memory.

    It has no `__dict__`, so Prefect records a flow parameter of this type as a placeholder and does not serialize it.
    """

    __slots__ = ("_values",)

    def __init__(self, value: T) -> None:
        self._values = [value]

    def take(self) -> T:
        """Return the value and drop the reference to it. It can be called once."""
        return self._values.pop()
