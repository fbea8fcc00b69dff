import time

import psutil

from reach_infra.processes import ProcessId


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)


def family(stack):
    """The supervisor and everything below it."""
    supervisor = psutil.Process(stack.status().supervisor_pid)
    return [supervisor, *supervisor.children(recursive=True)]


def assert_all_end(processes):
    eventually(lambda: not any(ProcessId.of(process.pid).alive() for process in processes), timeout_s=40)
