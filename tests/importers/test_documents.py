import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_broker.importers.documents import DocumentError, load_document


def test_yaml_keeps_text_as_text():
    text = "\ufeffversion: 1.10\r\non: no\r\n200: 2024-01-02\r\nat: 12:30\r\n"
    text += "zip: 0123\r\nn: [1.10, 1e3, -2, ~, true, '1']"
    assert load_document(text.encode()) == {
        "version": "1.10",
        "on": "no",
        "200": "2024-01-02",
        "at": "12:30",
        "zip": "0123",
        "n": [1.1, 1000.0, -2, None, True, "1"],
    }


def test_a_version_keeps_its_spelling_unless_it_is_data():
    expected = {"version": "1.10", "default": {"version": 1.5}}
    assert load_document(b'{"version": 1.10, "default": {"version": 1.5}}') == expected
    assert load_document(b"version: 1.10\ndefault: {version: 1.5}") == expected


def test_aliases_and_merges():
    assert load_document(b"a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}")["b"] == {"x": 1, "y": 2}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LAUGHS.encode(), "aliases expand"),
        (TOWER.encode(), "nested more than"),
        (b"a: &a [*a]", "no complete anchor"),
        (b"a: " + b"[" * 5_000, "nested more than"),
        (b"[" * 5_000, "nested more than"),
        (b"[" * 200 + b"]" * 200, "nested more than"),
        (b"a: !!python/name:os.getcwd", "tag .* is not supported"),
        (b"a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        (b'{"a": 1, "a": 2}', "appears twice"),
        (b'{"a": NaN}', "not a number"),
        (b'{\n"a": 1,\n}', "not valid JSON at line"),
        (b"a:\n\tb: 1", "line 2.*tabs"),
        (b"a: 1\n---\nb: 1", "several YAML documents"),
        (b"# nothing", "empty"),
        ("a: 1".encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(data, cause):
    with pytest.raises(DocumentError, match=cause):
        load_document(data)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("ab: #é\n"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1"), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_both_formats_round_trip(value):
    for dump in (json.dumps, yaml.safe_dump):
        assert load_document(dump({"a": value}).encode()) == {"a": value}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1,\n}', "comma"),
        ('{\n// mine\n"a": 1}', "no comments"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("a:\xa01\nb: 2", "no-break spaces"),
    ],
)
def test_what_pasting_leaves_behind_is_named(text, message):
    with pytest.raises(DocumentError, match=message):
        load_document(text.encode())
