"""Both adapters keep the same contract."""

import socket
from contextlib import closing

import numpy as np
import pytest

from reach_broker.search.edge_index import EdgeIndex
from reach_broker.search.errors import SearchError
from reach_broker.search.server_index import ServerIndex, connect

VECTORS = np.random.default_rng(0).normal(size=(200, 64)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


@pytest.fixture
def index(adapter, server, tmp_path):
    with closing(EdgeIndex(tmp_path, 64) if adapter == "embedded" else ServerIndex(server, "t", 64)) as index:
        index.upsert(dict(enumerate(VECTORS)))
        yield index


def test_nearest_agrees_with_a_scan(index):
    keys = index.nearest(VECTORS[7], 10)
    assert keys[0] == 7
    assert len(set(keys) & set(np.argsort(-(VECTORS @ VECTORS[7]))[:10])) >= 9


def test_a_filter_applies_before_the_limit(index):
    farthest = np.argsort(VECTORS @ VECTORS[7])[:3].tolist()
    assert set(index.nearest(VECTORS[7], 5, index.only([*farthest, 999]))) == set(farthest)


def test_upsert_replaces_and_delete_removes(index):
    big = 2**63 - 1
    index.upsert({7: -VECTORS[7], big: VECTORS[7]})
    assert index.nearest(VECTORS[7], 1) == [big]
    assert index.nearest(-VECTORS[7], 1) == [7]
    index.delete([big, 999])
    assert big not in index.nearest(VECTORS[7], 500)


def test_an_absent_server_is_explained():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(SearchError, match="REACH_QDRANT_URL"):
            ServerIndex(connect(f"http://127.0.0.1:{reserved.getsockname()[1]}", None), "t", 64)
