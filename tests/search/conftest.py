import functools
import threading

import pytest
from qdrant_client import QdrantClient

from reach_broker.search import server_index, space
from reach_broker.search.engine import SearchEngine, SearchSettings
from reach_broker.settings import default_cache


class LocalServer:
    """qdrant-client's local mode, made to act as a server: one request at a time, and it outlives clients."""

    def __init__(self):
        self._client = QdrantClient(location=":memory:")
        self._lock = threading.Lock()

    def __getattr__(self, name):
        def call(*arguments, **options):
            with self._lock:
                return getattr(self._client, name)(*arguments, **options)

        return call

    def close(self):
        pass


@pytest.fixture
def server():
    return LocalServer()


@pytest.fixture(scope="session")
def load_embedder():
    """Loading a tokenizer takes most of an engine's start, and an embedder has no state."""
    return functools.cache(space.Embedder)


@pytest.fixture(scope="session")
def state(tmp_path_factory):
    """Shared by the tests, so that each text is embedded once."""
    return tmp_path_factory.mktemp("search")


@pytest.fixture
def start(state, server, load_embedder, monkeypatch):
    monkeypatch.setattr(space, "Embedder", load_embedder)
    monkeypatch.setattr(server_index, "connect", lambda url, key: server)
    engines = []

    def start(adapter="embedded", folder=state, **settings):
        url = "local mode" if adapter == "server" else None
        engines.append(SearchEngine(folder, default_cache(), SearchSettings(**settings), url))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


@pytest.fixture(params=["embedded", "server"])
def adapter(request):
    return request.param
