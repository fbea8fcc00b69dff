"""A Qdrant server, shared by all discovery workers."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import cast

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from reach_broker.search.embedder import Floats
from reach_broker.search.errors import SearchError

_TIMEOUT_S = 5


def connect(url: str, api_key: str | None) -> QdrantClient:
    return QdrantClient(location=url, api_key=api_key, timeout=_TIMEOUT_S, check_compatibility=False)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        raise SearchError(
            f"The Qdrant server failed: {error}. Check that it runs, and REACH_QDRANT_URL and "
            "REACH_QDRANT_API_KEY. If its data was lost, restart the discovery workers to rebuild it."
        ) from error


class ServerIndex:
    def __init__(self, client: QdrantClient, collection: str, dimensions: int) -> None:
        self._client = client
        self._collection = collection
        with _explained():
            if client.collection_exists(collection):
                return
            try:
                client.create_collection(
                    collection, models.VectorParams(size=dimensions, distance=models.Distance.DOT)
                )
            except UnexpectedResponse:
                # Another worker may have been quicker.
                if not client.collection_exists(collection):
                    raise

    def upsert(self, points: Mapping[int, Floats]) -> None:
        batch = models.Batch(ids=list(points), vectors=[vector.tolist() for vector in points.values()])
        with _explained():
            self._client.upsert(self._collection, batch)

    def delete(self, keys: Collection[int]) -> None:
        with _explained():
            self._client.delete(self._collection, models.PointIdsList(points=list(keys)))

    def only(self, keys: Collection[int]) -> object:
        return models.Filter(must=[models.HasIdCondition(has_id=list(keys))])

    def nearest(self, vector: Floats, limit: int, only: object = None) -> list[int]:
        with _explained():
            found = self._client.query_points(
                self._collection,
                vector.tolist(),
                query_filter=cast("models.Filter | None", only),
                limit=limit,
                with_payload=False,
            )
        return cast("list[int]", [point.id for point in found.points])

    def close(self) -> None:
        self._client.close()
