"""Scopes, syncing, restarts and several workers, on both adapters."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from reach_broker.search.engine import Lesson, SearchError
from tests.search.everyday import FORECASTS, TOOLS, found

RAIN = "Will it rain tomorrow?"
WEATHER = TOOLS[0]
SMALL_MODEL = {"embedding_model": "sentence-transformers/all-MiniLM-L6-v2", "english_model": "none"}
SHELVES = [replace(TOOLS[6], id=f"shop/{n}", description=f"What is on shelf {n}.") for n in range(40)]


@pytest.fixture
def engine(start, adapter):
    engine = start(adapter)
    engine.sync(TOOLS + FORECASTS)
    return engine


@pytest.mark.parametrize("inside", [TOOLS, TOOLS + SHELVES], ids=["scanned", "through the index"])
def test_a_scope_ranks_as_if_nothing_else_existed(engine, start, inside):
    engine.sync(inside)
    alone = start()
    alone.sync(inside)
    scope = engine.scope(document.id for document in inside)
    for query in (RAIN, "明天下雨吗"):
        scoped, expected = engine.search(query, scope, 3), alone.search(query, None, 3)
        assert scoped.hits[0].id == WEATHER.id
        assert scoped.verdict == expected.verdict
        assert {h.id: h.score for h in scoped.hits} == pytest.approx({h.id: h.score for h in expected.hits})


def test_a_limit_is_filled_from_the_scope(engine):
    inside = {document.id for document in TOOLS + FORECASTS[:40]}
    hits = found(engine, RAIN, engine.scope(inside), limit=50)
    assert len(set(hits)) == 50
    assert set(hits) <= inside
    assert engine.search(RAIN, engine.scope([]), 5).verdict == "no_good_match"


def test_a_scope_follows_its_ids_through_changes(engine):
    scope = engine.scope([WEATHER.id, "life/later"])
    assert found(engine, RAIN, scope) == [WEATHER.id]
    engine.sync([replace(WEATHER, id="life/outsider")], [WEATHER.id])
    assert found(engine, RAIN, scope) == []
    engine.sync([replace(WEATHER, id="life/later")])
    assert found(engine, RAIN, scope) == ["life/later"]


def test_changes_and_removals_leave_no_trace(engine, start):
    before = engine.search("order a taxi", None, 5)
    zoo = replace(TOOLS[9], name="feed_zebra", description="Feed the zebras.", input_schema={})
    engine.sync([zoo], [WEATHER.id, "life/unknown"])
    assert found(engine, "动物园的斑马饿了")[0] == zoo.id
    assert engine.search("order a taxi", None, 5).verdict == "no_good_match"
    assert WEATHER.id not in found(engine, "weather forecast", limit=200)
    engine.sync(TOOLS)
    assert engine.search("order a taxi", None, 5) == before
    assert len(engine) == len(TOOLS + FORECASTS)


def test_a_restart_embeds_nothing(start, adapter, tmp_path):
    def run():
        engine = start(adapter, tmp_path)
        engine.sync(TOOLS)
        engine.teach("a", [Lesson(WEATHER.id, "picnic on Sunday?")])
        answer = engine.search("a picnic", None, 3, "a")
        engine.close()
        return engine.embedded, answer

    (first, answer), (second, again) = run(), run()
    assert first > len(TOOLS)
    assert (second, again) == (0, answer)


def test_a_damaged_cache_is_rebuilt(start, tmp_path):
    start(folder=tmp_path, **SMALL_MODEL).close()
    (file,) = (tmp_path / "vectors").glob("*.db")
    file.write_bytes(b"not a database" * 100)
    engine = start(folder=tmp_path, **SMALL_MODEL)
    engine.sync(TOOLS)
    assert found(engine, RAIN)[0] == WEATHER.id


def test_workers_with_different_models_share_a_folder_and_a_server(engine, start, adapter):
    before = engine.search("明天下雨吗", None, 5)
    new = start(adapter, **SMALL_MODEL)
    new.sync(TOOLS + FORECASTS)
    assert found(new, "I need a cab")[0] == "life/book_taxi"
    assert engine.search("明天下雨吗", None, 5) == before


def test_points_left_by_other_workers_neither_show_nor_crowd(start):
    start("server").sync(FORECASTS)
    engine = start("server")
    engine.sync(TOOLS + SHELVES)
    hits = found(engine, "明天下雨吗", limit=10)
    assert hits[0] == WEATHER.id
    assert len(hits) == 10
    assert not any(hit.startswith("other/") for hit in hits)


def test_unchanged_documents_are_not_written_and_a_failed_sync_can_be_repeated(start, server):
    engine = start("server")
    engine.sync(TOOLS)

    def refuse(*arguments):
        raise SearchError("down")

    server.upsert = refuse
    engine.sync([replace(document) for document in TOOLS])
    with pytest.raises(SearchError):
        engine.sync(FORECASTS)
    del server.upsert
    engine.sync(FORECASTS)
    assert found(engine, "rain in district 42")[0] == "other/rain_42"


def test_searches_stay_right_while_another_thread_writes(engine):
    inside = {document.id for document in TOOLS + FORECASTS[:50]}
    scope = engine.scope(inside)

    def churn():
        for _ in range(8):
            engine.sync([], [document.id for document in FORECASTS])
            engine.teach("a", [Lesson(FORECASTS[70].id, "I need a taxi")])
            engine.sync(FORECASTS)
            engine.retract("a", [Lesson(FORECASTS[70].id, "I need a taxi")])

    with ThreadPoolExecutor(1) as background:
        writing = background.submit(churn)
        while not writing.done():
            hits = found(engine, "I need a taxi", scope, learner="a")
            assert hits[0] == "life/book_taxi"
            assert len(set(hits) & inside) == 5
        writing.result()
