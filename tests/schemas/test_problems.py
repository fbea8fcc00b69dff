from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel

from reach_broker.schemas import Schema


def found(document, value):
    return [(problem.pointer, problem.rule, problem.message) for problem in Schema(document).problems(value)]


def test_all_problems_come_at_once():
    document = {
        "properties": {
            "city": {"type": "string"},
            "a/b": {"items": {"maximum": 7}},
            "unit": {"enum": ["c", "f"]},
        },
        "required": ["city"],
        "additionalProperties": False,
    }
    assert sorted(found(document, {"ctiy": "Oslo", "a/b": [1, 9], "unit": "k"})) == [
        ("/a~1b/1", "maximum", "must be at most 7"),
        ("/city", "required", '"city" is required (string)'),
        ("/ctiy", "additionalProperties", 'is not a known property; did you mean "city"?'),
        ("/unit", "enum", 'must be one of "c", "f"'),
    ]


@pytest.mark.parametrize(
    ("document", "value"),
    [
        *((keywords, "s3cret") for keywords in (False, {"type": "integer"}, {"enum": [1]}, {"const": 1})),
        *(
            (keywords, "s3cret")
            for keywords in ({"pattern": "^x"}, {"pattern": "^(?=x)"}, {"format": "date"})
        ),
        *((keywords, "s3cret") for keywords in ({"not": {}}, {"oneOf": [{}, {}]}, {"maxLength": 1})),
        ({"uniqueItems": True, "contains": False, "maxItems": 1}, ["s3cret", "s3cret"]),
        ({"unevaluatedItems": False}, ["s3cret"]),
        ({"propertyNames": {"maxLength": 1}, "unevaluatedProperties": False}, {"s3cret": "s3cret"}),
        (
            {"anyOf": [{"additionalProperties": {"type": "null"}}, {"additionalProperties": False}]},
            {"s3cret": 1},
        ),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "contentMediaType": "application/json"},
            "s3cret",
        ),
    ],
)
def test_no_message_quotes_the_value(document, value):
    problems = Schema(document).problems(value)
    assert problems
    assert not any("s3cret" in problem.message for problem in problems)


def test_a_union_reports_the_branch_that_was_meant():
    class Cat(BaseModel):
        kind: Literal["cat"]
        lives: int

    class Dog(BaseModel):
        kind: Literal["dog"]

    class Home(BaseModel):
        pet: Cat | Dog | None

    document = Home.model_json_schema()
    assert found(document, {"pet": {"kind": "cat", "lives": "9"}}) == [
        ("/pet/lives", "type", "must be integer, not string")
    ]
    assert found(document, {"pet": 1}) == [("/pet", "type", "must be object or null, not integer")]
    assert '/kind must be "dog"' in found(document, {"pet": {"kind": "cow"}})[0][2]


def test_a_choice_of_constants_lists_them():
    document = {"oneOf": [{"const": number} for number in range(12)]}
    assert found(document, 99) == [("", "oneOf", "must be one of 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11")]


def test_what_pydantic_writes_fits_its_own_schema():
    class Everything(BaseModel):
        when: datetime = datetime(2027, 1, 2, 3, 4, 5, 6)
        day: date = date(2027, 1, 2)
        at: time = time(9)
        spans: list[timedelta] = [timedelta(days=400, seconds=1.5), timedelta(seconds=-1), timedelta()]
        price: Decimal = Decimal("1.50")
        id: UUID = uuid4()

    assert found(Everything.model_json_schema(), Everything().model_dump(mode="json")) == []


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("date-time", "2024-01-01T10:00:00+08:00", "2024-13-01T10:00:00Z"),
        ("date-time", "2024-01-01 10:00", "2024-01-01"),
        ("time", "09:00", "25:00"),
        ("duration", "PT1.5S", "P"),
        ("email", "a@example.com", "a.example.com"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
def test_formats(name, good, bad):
    assert found({"format": name}, good) == []
    assert [rule for _, rule, _ in found({"format": name}, bad)] == ["format"]
    assert found({"format": f"my-{name}"}, bad) == []


def test_huge_integers_are_exact():
    assert found({"maximum": 2**70}, 2**70) == []
    assert found({"maximum": 2**70}, 2**70 + 1) == [("", "maximum", f"must be at most {2**70}")]
    assert found({"multipleOf": 3}, 10**30 + 2) == []
    assert found({"const": 2**64 + 1}, 2**64 + 2)


@pytest.mark.parametrize("value", ["\ud800", b"bytes", float("nan")])
def test_what_is_not_json_is_a_problem(value):
    assert found({"type": ["string", "number"], "minLength": 1}, value)


def test_problems_are_capped_and_a_huge_value_gets_its_first():
    assert len(found({"items": {"type": "string"}}, [1] * 500)) == 50
    assert found({"items": {"type": "string"}}, [1] * 500_000) == [
        ("/0", "type", "must be string, not integer")
    ]
