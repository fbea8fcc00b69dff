import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_cli import arguments
from reach_cli.errors import CommandError
from reach_cli.output import as_json_text, print_table

HEAVY = ("pydantic", "pymongo", "motor", "torch", "numpy", "fastapi", "aio_pika", "psutil", "yaml", "httpx")
WITHOUT_BROKER = """
import sys
for name in ("filelock", "psutil", "pydantic_settings", "pymongo", "motor", "numpy", "jsonschema_rs", "yaml"):
    sys.modules[name] = None
from reach_cli.main import main
main()
"""


def python(code, *words):
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, timeout=90)


def test_gathering_the_commands_imports_nothing_heavy():
    code = f"import sys, reach_cli.main as m; m.build_app(); print([n for n in {HEAVY} if n in sys.modules])"
    assert python(code).stdout.strip() == "[]"


def test_the_light_install_runs_client_commands_and_explains_the_others(reach):
    assert '"operator"' in python(WITHOUT_BROKER, "agent", "list", "--json").stdout
    worker = python(WITHOUT_BROKER, "worker", "ack")
    assert worker.returncode == 1
    assert "[broker]" in worker.stderr and "Traceback" not in worker.stderr


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["call", "a/b"], "reach up"),
        (["call", "a/b", "--as", "x"], "REACH_URL"),
        (["call", "a/b", "{city: Oslo}"], "not JSON"),
        (["call", "a/b", '{"a": NaN}'], "NaN"),
        (["call", "a/b", "[1]"], "JSON object"),
        (["call", "a/b", "[" * 100_000], "not JSON"),
        (["call", "a/b", "@missing.json"], "missing.json"),
        (["call", "a/b", "Oslo"], "name=value"),
        (["call", "a/b", "a=1", "a=2"], "twice"),
        (["call", "a/b", "--timeout", "30"], "unit"),
        (["audit", "--since", "yesterday"], "--since"),
        (["agent", "add", "x", "--approval"], "--allow"),
        (["agent", "add", "x", "--rate-limit", "10"], "10/s"),
        (["agent", "grant", "x"], "what to grant"),
        (["agent", "revoke", "x"], "what to revoke"),
        (["tasks", "cancel"], "--all"),
        (["tasks", "cancel", "id", "--all"], "either"),
        (["tasks", "cancel", "--state", "queued", "--group", ""], "empty"),
        (["tasks", "resolve", "id"], "--not-run"),
        (["capabilities", "pin", "a/b"], "version"),
        (["serve", "no_such_module:provider"], "no module"),
        (["serve", "missing.py"], "no file"),
        (["serve", "json"], "no Provider"),
    ],
)
async def test_a_mistake_gets_one_line_that_names_the_fix(offline, words, named, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert named in await offline.refused(*words)


async def test_a_malformed_url_is_not_repeated(offline, monkeypatch):
    monkeypatch.setenv("REACH_URL", "http://name:hunter2@127.0.0.1/")
    line = await offline.refused("call", "a/b")
    assert "REACH_URL" in line and "hunter2" not in line


async def test_an_option_before_a_subcommand_is_refused_rather_than_dropped(offline):
    await offline("approvals", "--as", "someone", "approve", "id", code=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_parameters_reads_the_same_however_it_was_saved(tmp_path, encoding):
    file = tmp_path / "params.json"
    file.write_bytes('{\r\n"city": "上海", "days": 1}\r\n'.encode(encoding))
    assert arguments.parameters([f"@{file}", "days=2"]) == {"city": "上海", "days": 2}


def test_pairs_times_and_rates():
    pairs = ["n=42", 'id="42"', "zip=01234", "name=NaN", "url=a=b", "empty=", "list=[1]"]
    assert list(arguments.parameters(pairs).values()) == [42, "42", "01234", "NaN", "a=b", "", [1]]
    assert arguments.moment_ms("1970-01-01T01:00:01+01:00", "") == 1_000
    assert arguments.duration_ms("1.5h", "") == 5_400_000
    assert arguments.rate("5/30s") == {"calls": 5, "per_ms": 30_000}
    with pytest.raises(CommandError):
        arguments.duration_ms("0s", "")


def test_a_table_shows_markup_and_control_characters_as_text(capsys):
    print_table(["a"], [["[red]x[/red] :smile: \x1b[2J\x9b\u202e\nnext"]])
    assert capsys.readouterr().out.splitlines()[1] == r"[red]x[/red] :smile: \u001b[2J\u009b\u202e next"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.characters(max_codepoint=0x2100)))
def test_printed_json_keeps_its_meaning(text):
    printed = as_json_text({text: text})
    assert json.loads(printed) == {text: text}
    assert not any(ord(each) < 32 or 127 <= ord(each) < 160 for each in printed)
