import pytest

from reach_broker.schemas import Schema, SchemaError


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def chain(length, link):
    links = {str(at): link(ref(at + 1)) for at in range(length)}
    return {"$defs": links | {str(length): {"type": "string"}}} | ref(0)


def nested(depth, value, key="a"):
    for _ in range(depth):
        value = {key: value}
    return value


def rules(schema, value):
    return [problem.rule for problem in schema.problems(value)]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "object or a boolean"),
        ({"properties": {"a": {"type": "str"}}}, "#/properties/a/type.*the types are"),
        ({"properties": {"a": {"required": True}}}, "required is a list"),
        ({"$ref": "http://127.0.0.1:1/schema.json"}, "never fetched"),
        ({"$ref": "other.json#/a"}, "never fetched"),
        ({"$schema": "http://127.0.0.1:1/meta"}, "never fetched"),
        (ref("missing"), "points at no schema"),
        ({"$ref": "#"}, "cycle"),
        ({"$defs": {"a": {"anyOf": [ref("b")]}, "b": {"not": ref("a")}}, "items": ref("a")}, "cycle"),
        ({"$dynamicAnchor": "a", "allOf": [{"$dynamicRef": "#a"}]}, "cycle"),
        (chain(15, lambda next_: {"allOf": [next_, next_]}), "fan out"),
        (chain(14, lambda next_: next_ | {"unevaluatedProperties": False}), "fan out"),
        ({"allOf": [{"items": {"$ref": "#"}}] * 8}, "fan out"),
        (chain(500, lambda next_: next_), "levels of"),
        (nested(5_000, {}, "not"), "nested more than"),
        ({"description": "x" * 2**20}, "larger than"),
        ({"anyOf": [{}] * 20_001}, "subschemas"),
        ({"maximum": float("nan")}, "not JSON"),
        ({"title": "\ud800"}, "not JSON"),
        ({"pattern": "("}, "regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "too large"),
        ({"patternProperties": {"^(?!x)": {}}}, "linear-time"),
    ],
)
def test_refusals_name_their_cause(document, cause):
    with pytest.raises(SchemaError, match=cause):
        Schema(document)


def test_a_file_reference_is_not_read(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(SchemaError, match="never fetched"):
        Schema({"$ref": (tmp_path / "schema.json").as_uri()})


def test_a_property_may_be_named_like_a_keyword():
    schema = Schema({"properties": {"$ref": {"const": {"$ref": "elsewhere"}}, "pattern": {"default": "("}}})
    assert schema.problems({"$ref": {"$ref": "elsewhere"}}) == []


def test_older_drafts_are_honoured_throughout():
    count = {"type": "integer", "minimum": 1, "exclusiveMinimum": True, "default": 1}
    schema = Schema(
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "definitions": {"count": count},
            "properties": {"n": {"$ref": "#/definitions/count"}, "m": count | {"default": 2}},
        }
    )
    assert rules(schema, {"n": 1}) == ["exclusiveMinimum"]
    assert schema.with_defaults({}) == {"m": 2}
    assert schema.repair({"n": "2"}) == {"n": 2}


def test_shared_definitions_are_not_a_fan_out():
    schema = Schema(chain(60, lambda next_: {"properties": {"a": next_, "b": next_}}))
    assert rules(schema, nested(60, 1)) == ["type"]


def test_any_json_may_be_deep():
    schema = Schema(
        {
            "anyOf": [
                {"type": "integer"},
                {"type": "array", "items": {"$ref": "#"}},
                {"type": "object", "additionalProperties": {"$ref": "#"}},
            ]
        }
    )
    assert schema.problems(nested(90, [1])) == []
    assert rules(schema, nested(90, "x")) == ["type"]


def test_a_schema_that_doubles_with_depth_refuses_only_deep_values():
    schema = Schema({"type": "object", "allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2})
    assert schema.problems(nested(8, {})) == []
    assert schema.problems(nested(90, {}, "other")) == []
    assert rules(schema, nested(90, {})) == ["size"]
    assert schema.repair(nested(90, 1)) is None


def test_one_wide_property_does_not_limit_the_others():
    wide = {"anyOf": [{"const": number} for number in range(3_000)]}
    schema = Schema({"properties": {"code": wide, "rows": {"items": {"type": "integer"}}}})
    assert schema.problems({"code": 7, "rows": [1] * 20_000}) == []
    assert rules(schema, {"rows": [1] * 20_000 + ["a", "b"]}) == ["type", "type"]


def test_a_catastrophic_pattern_runs_in_linear_time():
    assert rules(Schema({"pattern": "^(a+)+$"}), "a" * 100_000 + "b") == ["pattern"]


def test_lookaround_works_within_a_bound():
    schema = Schema({"pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+$"})
    assert schema.problems("a.b") == []
    assert "must match the pattern" in schema.problems("a..b")[0].message
    assert "too long" in schema.problems("a" * 5_000)[0].message
    assert schema.problems("a.b") == []


def test_giving_up_on_a_pattern_never_lets_a_value_through():
    schema = Schema({"not": {"pattern": r"^(?=a)(a+)+\1$"}})
    assert "too slow" in schema.problems("a" * 60 + "b")[0].message


def test_property_names_come_through_references_and_unions():
    schema = Schema(
        {
            "$defs": {"base": {"properties": {"b": {"properties": {"inner": {}}}}}},
            "properties": {"a": {}},
            "allOf": [ref("base")],
            "oneOf": [{"properties": {"c": {}}}, {"properties": {"a": {}, "d": {}}}],
        }
    )
    assert schema.property_names == ("a", "b", "c", "d")
    assert Schema(True).property_names == ()


def test_sensitive_paths():
    schema = Schema(
        {
            "$defs": {"login": {"properties": {"user": {}, "pass": {"format": "password"}}}},
            "properties": {
                "key": {"anyOf": [{"writeOnly": True}, {"type": "null"}]},
                "logins": {"items": ref("login")},
                "vault": {"additionalProperties": {"x-sensitive": True}},
                "writeOnly": {"type": "boolean"},
            },
        }
    )
    assert set(schema.sensitive_paths) == {("key",), ("logins", "*", "pass"), ("vault", "*")}


def test_secrets_that_recur_hide_the_recurring_part():
    schema = Schema({"properties": {"pin": {"writeOnly": True}, "next": {"$ref": "#"}}})
    assert set(schema.sensitive_paths) == {("pin",), ("next", "pin"), ("next", "next")}
