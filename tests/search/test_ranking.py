from dataclasses import replace

import pytest

from benchmarks.ranking_data import Case, documents, evaluate, load_cases, load_tools, quality
from reach_broker.search.engine import Document, Lesson
from reach_broker.search.language import is_english
from reach_broker.search.terms import terms
from tests.search.everyday import TOOLS, found, score, tool
from tests.shared_data import shared_data

WEATHER = TOOLS[0]


@pytest.fixture
def engine(start):
    engine = start()
    engine.sync(TOOLS)
    return engine


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("孩子明天上学要穿雨靴吗", "weather_query"),
        ("Do the kids need rain boots tomorrow?", "weather_query"),
        ("¿Va a llover mañana en Madrid?", "weather_query"),
        ("is it smoggy in Beijing today", "air_quality"),
        ("帮我叫辆车去机场", "book_taxi"),
        ("查一下 AAPL 的 stock price", "stock_price"),
    ],
)
def test_everyday_requests(engine, query, name):
    ranking = engine.search(query, None, 3)
    assert (ranking.hits[0].id, ranking.verdict) == (f"life/{name}", "clear")
    scores = [hit.score for hit in ranking.hits]
    assert scores == sorted(scores, reverse=True)
    assert 0.5 < scores[0] < 1


@pytest.mark.parametrize("query", ["prove the Riemann hypothesis", "给我讲讲量子力学", "asdf qwer"])
def test_nothing_fits(engine, query):
    ranking = engine.search(query, None, 3)
    assert ranking.verdict == "no_good_match"
    assert ranking.hits[0].score < 0.5


@pytest.mark.parametrize(
    "query",
    [
        "What is the weather forecast for Oslo this weekend, and also get me a cab to the station",
        "查一下上海这个周末的天气预报，顺便帮我叫辆出租车去车站",
    ],
)
def test_both_of_two_intents_show(engine, query):
    assert set(found(engine, query, limit=2)) == {WEATHER.id, "life/book_taxi"}


def test_twins_are_a_close_call_and_collide(engine):
    twin = replace(WEATHER, id="life/twin", description="The current weather and forecast of a city.")
    engine.sync([twin])
    assert engine.search("weather in Oslo", None, 1).verdict == "close_call"
    ids = [twin.id, "life/unknown", *(document.id for document in TOOLS)]
    assert [pair[:2] for pair in engine.collisions(ids)] == [(twin.id, WEATHER.id)]
    assert engine.collisions(ids[1:]) == engine.collisions([]) == []


def test_examples_pull_up(engine):
    query, taxi = "I have had too much wine to drive home", TOOLS[9]
    before = score(engine, query, taxi.id)
    engine.sync([replace(taxi, examples=("I am too drunk to drive",))])
    assert score(engine, query, taxi.id) > before + 0.1
    assert found(engine, query)[0] == taxi.id


def test_counter_examples_push_down_only_what_resembles_them(engine):
    smog, rain = "Is the smog bad in the city today?", "Will it rain in Oslo today?"
    with_it = score(engine, smog, WEATHER.id), score(engine, rain, WEATHER.id)
    engine.sync([replace(WEATHER, counter_examples=())])
    assert score(engine, smog, WEATHER.id) > with_it[0] + 0.1
    assert score(engine, rain, WEATHER.id) == pytest.approx(with_it[1], abs=0.01)


@pytest.mark.parametrize(("trigger", "query"), [("zorblat", "run zorblat now"), ("红灯笼", "来个红灯笼")])
def test_triggers_are_keywords(engine, trigger, query):
    report = tool("monthly_report", "Builds the monthly report.")
    engine.sync([report])
    before = score(engine, query, report.id)
    engine.sync([replace(report, triggers=(trigger,))])
    assert score(engine, query, report.id) > before + 0.1
    assert found(engine, query)[0] == report.id


def test_a_question_after_long_material_is_read(engine):
    query = ("The committee met again and adjourned. " * 300)[:7950] + " 请把上面这段话翻译成中文"
    assert "life/translate" in found(engine, query, limit=3)


@pytest.mark.parametrize("query", ["\ud800 weather", "\0", "🌧" * 8000, "雨" * 8000, "a" * 8000, "?!", "the"])
def test_odd_queries_get_an_answer(engine, query):
    assert all(0 < hit.score < 1 for hit in engine.search(query, None, 3).hits)
    assert len(found(engine, query)) == 5


def test_odd_documents_are_indexed(engine):
    deep = {}
    for _ in range(100):
        deep = {"properties": {"inner": deep}}
    odd = [
        Document("x/empty", "", ""),
        Document("x/\ud800", "x", "\ud800", "\ud800", examples=("", " ", "\ud800")),
        Document("x/deep", "x", "deep", "", deep),
        Document(
            "x/loose", "x", "loose", "long " * 50_000, {"properties": {"a": True}, "items": [], "enum": 1}
        ),
    ]
    engine.sync(odd)
    assert {document.id for document in odd} <= set(found(engine, "anything", limit=100))
    assert found(engine, " ") == found(engine, "weather", limit=0) == []


def test_terms_split_identifiers_and_chinese():
    assert terms("getHTTPStatus of the running_jobs") == ["get", "http", "status", "run", "job"]
    assert terms("ＡＰＩ天气") == ["api", "天", "气", "天气"]


def test_the_english_model_is_kept_to_english():
    assert is_english("weather Oslo") and is_english("Book a table at the Café de Flore for two")
    assert not any(map(is_english, ["查 weather", "Wie ist das Wetter in Berlin", "12345", "погода"]))


def test_metrics():
    cases = [Case(query="one", gold=["a"]), Case(query="two", gold=["a", "b"])]
    measured = quality(cases, [["a"], ["x", "b", "y", "z", "w", "a"]], 5)
    assert (measured.top_1, measured.recall) == (0.5, 0.75)
    assert measured.ndcg == pytest.approx((1 + 0.6309 / 1.6309) / 2, abs=1e-4)


def test_quality_on_public_data(start):
    data = shared_data("discovery")
    engine = start()
    engine.sync(documents(load_tools("metatool", data)))
    cases = load_cases("metatool", data=data)[:300]
    before = evaluate(lambda query: found(engine, query), cases)
    assert before.top_1 > 0.55 and before.recall > 0.78

    history = sorted(load_cases("metatool", "history", data), key=lambda case: case.gold)[::3]
    engine.teach("agent", [Lesson(case.gold[0], case.query) for case in history])
    after = evaluate(lambda query: found(engine, query, learner="agent"), cases)
    assert after.top_1 > before.top_1 + 0.04
