"""The `reach` command on the shared stack: in this process for speed, or as a process of its own."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from reach_cli.main import main

COMMAND = [sys.executable, "-c", "from reach_cli.main import main; main()"]


@dataclass
class Ran:
    code: int
    out: str
    err: str


class Reach:
    def __init__(self, capsys, monkeypatch):
        self._capsys = capsys
        self._monkeypatch = monkeypatch

    async def __call__(self, *words, code=0):
        def run():
            with pytest.raises(SystemExit) as ended:
                main()
            return ended.value.code or 0

        self._monkeypatch.setattr(sys, "argv", ["reach", *map(str, words)])
        self._capsys.readouterr()
        ran = Ran(await asyncio.to_thread(run), *self._capsys.readouterr())
        assert ran.code == code, ran
        return ran

    async def json(self, *words, code=0):
        return json.loads((await self(*words, "--json", code=code)).out)

    async def refused(self, *words):
        """The one line that explains a failure."""
        ran = await self(*words, code=1)
        [line] = ran.err.splitlines()
        return line


@pytest.fixture
def offline(tmp_path, capsys, monkeypatch):
    """With no stack."""
    for name in [name for name in os.environ if name.startswith("REACH_") and name != "REACH_CACHE"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REACH_HOME", str(tmp_path / "empty"))
    return Reach(capsys, monkeypatch)


@pytest.fixture
def reach(offline, stack, monkeypatch):
    monkeypatch.setenv("REACH_HOME", str(stack.home))
    return offline


class Process:
    def __init__(self, words, folder, log):
        self._log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen([*COMMAND, *words], cwd=folder, stdout=output, stderr=output)

    @property
    def output(self):
        return self._log.read_text()

    async def ended(self):
        return await asyncio.to_thread(self.popen.wait, 90)

    async def stop(self):
        self.popen.terminate()
        return await self.ended()


@pytest.fixture
async def spawn(reach, tmp_path):
    started = []

    def start(*words):
        started.append(Process(words, tmp_path, tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield start
    for process in started:
        await process.stop()
