"""What a task may add to, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Collector(ABC):
    """A copy, which is what a worker gets, starts with nothing collected. So the original counts nothing twice."""

    @abstractmethod
    def __getstate__(self) -> dict[str, Any]: ...

    @abstractmethod
    def collected(self) -> object: ...

    @abstractmethod
    def take_over(self, collected: Any) -> None:
        """Add what a copy has collected."""


class Collected(Collector, Generic[_T]):
    """Small results, in no order."""

    def __init__(self) -> None:
        self._items: list[_T] = []

    def __getstate__(self) -> dict[str, Any]:
        return {"_items": []}

    def __iter__(self) -> Iterator[_T]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def append(self, item: _T) -> None:
        self._items.append(item)

    def collected(self) -> object:
        return self._items

    def take_over(self, collected: Any) -> None:
        self._items += collected
