"""The supervisor, with stand-in pools beside servers that another stack runs."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from reach_infra import logs
from reach_infra.stack import Stack, StackError
from tests.infra.support import assert_all_end, eventually, family

CLI = """
import typer
from reach_cli import stack

app = typer.Typer()
for command in (stack.up, stack.down, stack.status):
    app.command()(command)
app()
"""
LIGHT_POOLS = (
    "from reach_infra.services import SERVICES; [SERVICES.pop(n) for n in [*SERVICES] if n != 'ack']"
)


@pytest.fixture
def stack(tmp_path, borrowed_env):
    env = borrowed_env | {"REACH_LOG_LEVEL": "debug"}
    stack = Stack(tmp_path / "home", pools={"control": 1, "execution": 2}, env=env)
    yield stack
    stack.down()


@pytest.fixture
def reach(stack, borrowed_env):
    def start(*arguments, prelude=LIGHT_POOLS):
        return subprocess.Popen(
            [sys.executable, "-u", "-c", prelude + CLI, *arguments],
            env=os.environ | borrowed_env | {"REACH_HOME": str(stack.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def test_pools_start_once_and_drain_on_down(stack):
    assert stack.up()
    status = stack.status()
    assert status.ready
    assert [process.name for process in status.processes] == ["control", "execution", "execution-2"]
    assert stack.settings().log_level == "debug"
    with Stack(stack.home):
        pass
    assert stack.status() == status

    processes = family(stack)
    stack.down()
    assert_all_end(processes)
    assert status.process("execution-2").log.read_text() == "serving execution debug\ndrained\n"
    assert stack.status().processes == []


def test_a_dead_pool_comes_back_and_a_held_one_does_not(stack):
    with stack:
        stack.hold("control")
        before = stack.status().process("execution").pid
        os.kill(before, signal.SIGKILL)
        eventually(lambda: stack.status().process("execution").restarts == 1)
        eventually(lambda: stack.status().process("execution").ready)
        assert stack.status().process("execution").pid != before
        control = stack.status().process("control")
        assert (control.held, control.pid, stack.status().ready) == (True, None, False)

        stack.release("control")
        assert stack.status().ready
        assert stack.status().process("control").restarts == 0
        with pytest.raises(StackError, match="Choose from: control, execution"):
            stack.hold("kontrol")
    with pytest.raises(StackError, match="reach up"):
        stack.release("control")


def test_a_crash_loop_ends_when_its_cause_is_fixed_and_logs_stay_bounded(stack):
    with stack:
        control = stack.status().process("control")
        (stack.home / "control.broken").touch()
        os.kill(control.pid, signal.SIGKILL)
        with control.log.open("ab") as log:
            log.write(b"x" * (logs.MAX_BYTES + 1))
        eventually(lambda: stack.status().process("control").restarts >= 3)
        (stack.home / "control.broken").unlink()
        eventually(lambda: stack.status().ready)
        assert control.log.stat().st_size < 1_000
        assert control.log.with_name("control.log.1").stat().st_size == logs.MAX_BYTES


def test_a_failed_start_names_the_process_and_shows_its_log(stack):
    stack.home.mkdir()
    (stack.home / "execution-2.broken").touch()
    with pytest.raises(StackError, match=r"(?s)execution-2 exited with code 1.*flux capacitor"):
        stack.up()
    assert stack.status().processes == []


def test_down_cleans_up_after_a_killed_supervisor_and_spares_a_reused_pid(stack):
    stack.up()
    processes = family(stack)
    processes[0].kill()
    eventually(lambda: not stack.status().running)
    assert len(stack.status().processes) == 3

    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        path = stack.home / "run/status.json"
        report = json.loads(path.read_text())
        report["supervisor"]["pid"] = stranger.pid
        path.write_text(json.dumps(report))
        stack.down()
        assert stranger.poll() is None
        stranger.kill()
    assert_all_end(processes)


def test_deleting_the_home_ends_the_stack(stack):
    stack.up()
    processes = family(stack)
    shutil.rmtree(stack.home)
    assert_all_end(processes)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_foreground_stack_ends_with_its_command(stack, reach, ending):
    with reach("up") as command:
        assert any("Ctrl-C" in line for line in command.stdout)
        processes = family(stack)
        command.send_signal(ending)
        assert command.wait() == (0 if ending == signal.SIGINT else -signal.SIGKILL)
    assert_all_end(processes)


def test_a_detached_stack_outlives_its_command(stack, reach):
    assert "Log in to the RabbitMQ UI as reach.broker" in reach("up", "--detach").communicate()[0]
    (process,) = json.loads(reach("status", "--json").communicate()[0])["processes"]
    assert (process["name"], process["pid"]) == ("ack", stack.status().process("ack").pid)
    assert "is stopped" in reach("down").communicate()[0]
    assert not stack.status().running


def test_the_command_names_the_missing_extra(reach):
    prelude = "import sys; sys.modules['psutil'] = None; from reach_cli.main import main; main()"
    output = reach("up", prelude=prelude).communicate()[0]
    assert 'pip install ".[broker]"' in output and "Traceback" not in output


def test_a_wrong_password_for_an_existing_server_is_reported_without_it(tmp_path, servers, borrowed_env):
    url = servers.status().addresses["mongodb"].replace("://", "://someone:hunter2@")
    with pytest.raises(StackError, match=r"REACH_MONGO_URL.*refuses") as refusal:
        Stack(tmp_path, pools={}, env=borrowed_env | {"REACH_MONGO_URL": url}).up()
    assert "hunter2" not in str(refusal.value)
