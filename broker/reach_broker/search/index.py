"""The narrow interface between ranking and Qdrant."""

from collections.abc import Collection, Mapping
from typing import Protocol

from reach_broker.search.embedder import Floats


class VectorIndex(Protocol):
    """Unit vectors under integer keys. One thread may write while another searches."""

    def upsert(self, points: Mapping[int, Floats]) -> None: ...

    def delete(self, keys: Collection[int]) -> None: ...

    def only(self, keys: Collection[int]) -> object:
        """A reusable filter for `nearest`."""

    def nearest(self, vector: Floats, limit: int, only: object = None) -> list[int]:
        """Keys, nearest first. A shared index may return keys that this process never wrote."""

    def close(self) -> None: ...
