import json

import pytest

from reach_broker.schemas import Schema, SchemaError
from tests.shared_data import shared_data

SETS = ["metatool", "bfcl_live", "acebench_zh", "sealtools"]


def lines(name, file):
    return [json.loads(line) for line in shared_data(f"discovery/{name}/{file}").read_bytes().splitlines()]


def test_the_official_suite_passes_or_is_refused_as_remote():
    wrong, passed = [], 0
    for file in sorted(shared_data("json-schema-suite").glob("*.json")):
        for group in json.loads(file.read_bytes()):
            try:
                schema = Schema(group["schema"])
            except SchemaError as error:
                if "localhost:1234" not in json.dumps(group["schema"]) or "never fetched" not in str(error):
                    wrong.append((file.name, group["description"], str(error)))
                continue
            for case in group["tests"]:
                if (not schema.problems(case["data"])) == case["valid"]:
                    passed += 1
                # Formats are checked on purpose.
                elif "only an annotation" not in case["description"]:
                    wrong.append((file.name, group["description"], case["description"]))
    assert wrong == []
    assert passed == 1238


@pytest.mark.parametrize("name", SETS)
def test_real_catalogs_compile_and_their_defaults_add_no_problem(name):
    for tool in lines(name, "tools.jsonl"):
        schema = Schema(tool["input_schema"])
        assert {problem.rule for problem in schema.problems(schema.with_defaults({}))} <= {"required"}


def test_a_real_mcp_server_compiles():
    for tool in json.loads(shared_data("mcp/github-mcp-server.json").read_bytes())["tools"]:
        assert set(Schema(tool["inputSchema"]).property_names) >= set(tool["inputSchema"]["properties"])


@pytest.mark.parametrize(
    ("name", "invalid", "repaired"), [("sealtools", 100, 100), ("bfcl_live", 10, 3), ("acebench_zh", 1, 0)]
)
def test_gold_arguments_are_judged_as_python_jsonschema_does_and_repaired(name, invalid, repaired):
    schemas = {tool["name"]: tool["input_schema"] for tool in lines(name, "tools.jsonl")}
    repairs = []
    for query in lines(name, "queries.jsonl"):
        if "args" in query:
            gold = query["gold"]
            schema = Schema(schemas[gold if isinstance(gold, str) else gold[0]])
            assert (not schema.problems(query["args"])) == query["args_valid"]
            if not query["args_valid"]:
                repairs.append(schema.repair(query["args"]))
    assert (len(repairs), sum(repair is not None for repair in repairs)) == (invalid, repaired)
