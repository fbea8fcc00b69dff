import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_broker.schemas import contract_differences


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ({"items": {"title": "a", "maximum": 1}}, {"items": {"description": "b", "maximum": 1.0}}, []),
        ({"type": ["string"], "required": []}, {"type": "string"}, []),
        (
            {"properties": {"title": {}, "a": {}}},
            {"properties": {"a": {}}},
            ["/properties/title: removed (was {})"],
        ),
        (
            {"default": {"title": "a"}},
            {"default": {"title": "b"}},
            ['/default/title: changed from "a" to "b"'],
        ),
        ({"default": 1}, {"default": True}, ["/default: changed from 1 to true"]),
        ({"default": [1, 2]}, {"default": [2]}, ["/default: changed from [1, 2] to [2]"]),
        (
            {"required": ["a", "b"]},
            {"required": ["c", "a"]},
            ['/required: removed "b"', '/required: added "c"'],
        ),
        (None, {"type": "object"}, ['the schema: changed from null to {"type": "object"}']),
    ],
)
def test_differences(old, new, lines):
    assert contract_differences(old, new) == lines


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(max_size=3), unique=True, min_size=1, max_size=5), st.randoms(), st.text(max_size=5))
def test_order_and_wording_never_matter_but_a_lost_option_does(names, random, wording):
    def schema(listed, said):
        return {"required": listed, "properties": {name: {"enum": listed, "title": said} for name in listed}}

    assert contract_differences(schema(names, ""), schema(random.sample(names, len(names)), wording)) == []
    assert contract_differences(schema(names, ""), schema(names[1:], ""))
