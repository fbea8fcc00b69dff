import pytest

from reach_broker.search import lessons
from reach_broker.search.engine import Lesson
from tests.search.everyday import FORECASTS, TOOLS, found, score

JARGON = "will it rain gold on the Friday numbers"
STOCK, TAXI, WEATHER = "life/stock_price", "life/book_taxi", "life/weather_query"


@pytest.fixture
def engine(start):
    engine = start()
    engine.sync(TOOLS + FORECASTS)
    return engine


def knows(engine, learner, query, document_id):
    return score(engine, query, document_id, learner) > score(engine, query, document_id) + 0.2


def test_a_lesson_helps_its_learner_alone(engine):
    before = engine.search(JARGON, None, 20, "bob")
    assert STOCK not in found(engine, JARGON, limit=20)
    engine.teach("ann", [Lesson(STOCK, JARGON)])
    assert found(engine, JARGON, learner="ann")[0] == STOCK
    assert found(engine, "is it raining gold in Friday's numbers?", learner="ann")[0] == STOCK
    assert engine.search(JARGON, None, 20, "bob") == engine.search(JARGON, None, 20) == before


def test_lessons_do_not_reach_outside_a_scope(engine):
    engine.teach("ann", [Lesson(STOCK, JARGON), Lesson("life/unknown", JARGON)])
    scope = engine.scope(document.id for document in FORECASTS)
    assert all(hit.startswith("other/") for hit in found(engine, JARGON, scope, learner="ann"))


def test_the_latest_word_on_a_query_stands(engine):
    query = "get me a ride downtown"
    engine.teach("ann", [Lesson(TAXI, query)] * 5 + [Lesson(TAXI, query, positive=False)])
    assert found(engine, query)[0] == TAXI
    assert found(engine, query, learner="ann")[0] != TAXI
    assert found(engine, "order a taxi to this address", learner="ann")[0] == TAXI


def test_lessons_may_come_before_their_document(start):
    engine = start()
    engine.teach("ann", [Lesson(STOCK, JARGON), Lesson(TAXI, "叫车"), Lesson(TAXI, " ")])
    engine.sync(TOOLS)
    assert found(engine, JARGON, learner="ann")[0] == STOCK


def test_a_popular_tool_does_not_bury_a_new_one(engine):
    cities = ["Oslo", "Beijing", "Delhi", "Lima", "Rome", "Cairo"]
    asked = ["What is the weather in {} today?", "How warm is the air in {}?", "Is it foggy in {}?"]
    engine.teach("ann", [Lesson(WEATHER, text.format(city)) for city in cities for text in asked])
    assert found(engine, "How polluted is the air in Delhi today?", learner="ann")[0] == "life/air_quality"


def test_retracting_a_lesson_leaves_the_others(engine):
    queries = {STOCK: JARGON, TAXI: "pumpkin time"}
    for name in ("ann", "bob"):
        engine.teach(name, [Lesson(*pair) for pair in queries.items()])
    engine.retract("ann", [Lesson(STOCK, JARGON), Lesson(STOCK, "never taught")])
    pairs = [(name, tool) for name in ("ann", "bob") for tool in queries]
    assert [pair for pair in pairs if not knows(engine, pair[0], queries[pair[1]], pair[1])] == [
        ("ann", STOCK)
    ]


def test_vectors_go_to_the_teacher_and_not_to_disk(engine):
    before = engine.embedded
    (vectors,) = engine.teach("ann", [Lesson(STOCK, JARGON)])
    assert engine.embedded == before
    engine.teach("bob", [Lesson(STOCK, "the text is not read again", vectors=vectors)])
    assert knows(engine, "bob", JARGON, STOCK)


@pytest.mark.parametrize("limit", ["MAX_PER_DOCUMENT", "MAX_PER_LEARNER", "MAX_IN_ALL"])
def test_a_flood_pushes_out_only_the_flooders_oldest(engine, monkeypatch, limit):
    monkeypatch.setattr(lessons, limit, 4)
    engine.teach("ann", [Lesson(STOCK, JARGON)])
    engine.teach("bob", [Lesson(TAXI, "pumpkin time"), *(Lesson(TAXI, f"cab {n}") for n in range(10))])
    assert knows(engine, "ann", JARGON, STOCK)
    assert knows(engine, "bob", "cab 9", TAXI)
    assert not knows(engine, "bob", "pumpkin time", TAXI)
