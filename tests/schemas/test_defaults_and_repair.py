from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from reach_broker.schemas import Schema

INTEGER, NUMBER, STRING = ({"type": name} for name in ("integer", "number", "string"))
DATE = STRING | {"format": "date"}
STRINGS = {"type": "array", "items": STRING}


class Stop(BaseModel):
    city: str
    nights: int = 1
    notes: list[str] = []


class Trip(BaseModel):
    first: Stop | None = None
    stops: list[Stop] = []
    seats: int = 2


TRIP = Schema(Trip.model_json_schema())


def test_defaults_are_filled_at_every_depth():
    filled = TRIP.with_defaults({"first": {"city": "Oslo"}, "stops": [{"city": "Bergen", "nights": 3}]})
    assert filled == Trip(first=Stop(city="Oslo"), stops=[Stop(city="Bergen", nights=3)]).model_dump()


def test_defaults_are_never_shared():
    TRIP.with_defaults({})["stops"].append("spoilt")
    assert TRIP.with_defaults({})["stops"] == []


def test_an_invalid_default_is_left_out():
    properties = {"a": STRING | {"default": None}, "b": {"enum": [1], "default": 2}, "c": {"default": 3}}
    schema = Schema({"$id": "https://example.com/tool", "allOf": [{"properties": properties}]})
    assert schema.with_defaults({}) == {"c": 3}


def test_defaults_never_spoil_valid_parameters():
    schema = Schema(
        {"properties": {"a": {"default": 1}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    )
    assert schema.with_defaults({"b": 1}) == {"b": 1}


def test_a_large_default_is_not_multiplied():
    schema = Schema({"properties": {"rows": {"items": {"properties": {"a": {"default": "x" * 100_000}}}}}})
    params = {"rows": [{} for _ in range(1_000)]}
    assert schema.with_defaults(params) is params


def repair(field, value):
    return Schema({"$id": "urn:example:tool", "properties": {"x": field}, "required": ["x"]}).repair(
        {"x": value}
    )


@pytest.mark.parametrize(
    ("field", "written", "meant"),
    [
        (INTEGER, "63", 63),
        (INTEGER, " 63.0", 63),
        (INTEGER, str(10**30 + 1), 10**30 + 1),
        (NUMBER, "9.8", 9.8),
        (STRING, 63, "63"),
        ({"type": "boolean"}, "True", True),
        ({"enum": ["celsius", "in_progress"]}, "Celsius", "celsius"),
        ({"enum": ["celsius", "in_progress"]}, "In progress", "in_progress"),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "object", "properties": {"n": INTEGER}}, '{"n": "1"}', {"n": 1}),
        (STRINGS, '["a", 1]', ["a", "1"]),
        (STRINGS, "a", ["a"]),
        (STRING, ["a"], "a"),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "5", 5),
        (DATE, "2024/3/5", "2024-03-05"),
        (DATE, "2024年3月5日", "2024-03-05"),
        (DATE, "March 5th, 2024", "2024-03-05"),
        (DATE, "25/12/2024", "2024-12-25"),
        (DATE, 20240305, "2024-03-05"),
        ({"format": "date-time"}, "2024/03/05 10:00:00", "2024-03-05T10:00:00"),
    ],
)
def test_unambiguous_values_are_repaired(field, written, meant):
    assert repr(repair(field, written)) == repr({"x": meant})


@pytest.mark.parametrize(
    ("field", "written"),
    [
        *((INTEGER, text) for text in ("63.5", "007", "1,234", "", "+47", True, None)),
        *((NUMBER, text) for text in ("NaN", "0.12345678901234567890123", "1e999")),
        ({"type": "boolean"}, 1),
        (INTEGER | {"maximum": 5}, 6),
        ({"enum": ["Mb", "MB"]}, "mb"),
        ({"enum": ["A", "1"]}, "A-"),
        (STRING, ["a", "b"]),
        (STRINGS, "a, b"),
        (STRINGS, '["a", '),
        (STRINGS, "null"),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "array", "items": {"type": "array"}}, [1, 2]),
        ({"type": ["integer", "array"]}, "5"),
        (DATE, "01/02/2024"),
        (DATE, "2024-03-05T10:00:00Z"),
        ({"format": "date-time"}, "2024-03-05"),
    ],
)
def test_nothing_is_guessed_or_lost(field, written):
    assert repair(field, written) is None


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"ctiy": "a"}, {"city": "a"}),
        ({"userId": "7", "City": "a"}, {"user_id": 7, "city": "a"}),
        ({"city": "a", "user_id": None}, {"city": "a"}),
        ({"city": "a", "City": "b"}, None),
        ({"CITY": "a", "City": "b"}, None),
        ({"max_price": 1}, None),
        ({"line2": "a"}, None),
        ({"unknown": 1}, None),
    ],
)
def test_keys(written, meant):
    properties = {"city": STRING, "user_id": INTEGER, "min_price": NUMBER, "line1": STRING}
    assert Schema({"properties": properties, "additionalProperties": False}).repair(written) == meant


KEYS = st.sampled_from(["first", "stops", "seats", "Seats", "city", "ctiy", "nights", "notes"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["3", "Oslo", "[]", '{"city": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_repairs_are_valid_and_defaults_settle_and_neither_mutates(params):
    before = deepcopy(params)
    repaired, filled = TRIP.repair(params), TRIP.with_defaults(params)
    assert params == before
    assert TRIP.with_defaults(filled) is filled
    assert len(TRIP.problems(filled)) == len(TRIP.problems(params))
    assert repaired is None or TRIP.problems(repaired) == []
    assert (repaired is params) == (TRIP.problems(params) == [])
