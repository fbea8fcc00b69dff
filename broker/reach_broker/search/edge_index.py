"""Qdrant's engine, embedded in this process."""

import itertools
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import cast

import qdrant_edge as edge
from filelock import FileLock, Timeout

from reach_broker.search.embedder import Floats

_VECTOR = "meaning"


class EdgeIndex:
    """Starts empty: filling it from the vector cache is quick, and leaves no crashed state to repair."""

    def __init__(self, folder: Path, dimensions: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # A shard opens in one process at a time, so each worker takes the first place that is free.
        for number in itertools.count():
            self._claim = FileLock(folder / f"{number}.lock", thread_local=False)
            try:
                self._claim.acquire(blocking=False)
            except Timeout:
                continue
            self._path = folder / str(number)
            break
        shutil.rmtree(self._path, ignore_errors=True)
        self._path.mkdir()
        # A scan of 8-bit vectors is five times quicker than of floats, and needs no graph to be rebuilt.
        vectors = edge.EdgeVectorParams(
            dimensions, edge.Distance.Dot, datatype=edge.VectorStorageDatatype.Turbo8
        )
        config = edge.EdgeConfig(vectors={_VECTOR: vectors}, wal_enabled=False, max_search_threads=1)
        self._shard = edge.EdgeShard.create(str(self._path), config)

    def upsert(self, points: Mapping[int, Floats]) -> None:
        batch = [edge.Point(key, {_VECTOR: vector.tolist()}) for key, vector in points.items()]
        self._shard.update(edge.UpdateOperation.upsert_points(batch))

    def delete(self, keys: Collection[int]) -> None:
        self._shard.update(edge.UpdateOperation.delete_points(list(keys)))

    def only(self, keys: Collection[int]) -> object:
        return edge.Filter(must=[edge.HasIdCondition(set(keys))])

    def nearest(self, vector: Floats, limit: int, only: object = None) -> list[int]:
        query = edge.Query.Nearest(vector.tolist(), using=_VECTOR)
        request = edge.SearchRequest(query, limit, filter=cast("edge.Filter | None", only))
        return cast("list[int]", [point.id for point in self._shard.search(request)])

    def close(self) -> None:
        self._shard.close()
        shutil.rmtree(self._path, ignore_errors=True)
        self._claim.release()
