"""Fixtures for the real stack. In conftest.py: `pytest_plugins = ["agent_reach.testing.fixtures"]`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pytest

from agent_reach.agent import ReachAgent
from agent_reach.background import run_loop
from agent_reach.home import credential_file
from reach_contracts import ids
from reach_contracts.operations import Credentials


class Broker:
    """A running stack, as one test sees it. It works from sync and async tests alike."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.dev_url = credential_file("dev", home).read_text(encoding="utf-8")
        self.operator_url = credential_file("operator", home).read_text(encoding="utf-8")
        self.added: list[str] = []

    def identity(self, name: str | None = None, **rights: Any) -> Credentials:
        """An identity that lasts until the test ends: `identity(allow=["shop/*"]).url`."""
        name = name or f"test-{ids.new_id()[:8]}"
        credentials = Credentials.model_validate(self.control("identity.add", name=name, rights=rights))
        self.added.append(name)
        return credentials

    def control(self, method: str, /, **params: Any) -> Any:
        """A control method, as the operator."""

        async def ask() -> Any:
            async with ReachAgent(self.operator_url) as operator:
                return await operator.control(method, **params)

        # The test's own event loop may be running in this thread.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run_loop, ask()).result()


@pytest.fixture(scope="session")
def reach_home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The stack's folder. Override it to use a stack that is already up, which is then left up."""
    return tmp_path_factory.mktemp("reach")


@pytest.fixture(scope="session")
def reach_stack(reach_home: Path) -> Iterator[Any]:
    """Real RabbitMQ, MongoDB and pools, started once for the whole run."""
    # By name, because the SDK can be installed without the broker.
    try:
        stack = resolve_name("reach_infra.stack:Stack")
    except ModuleNotFoundError as missing:
        pytest.fail(f"The real stack needs {missing.name}: install Agent-Reach with its [broker] extra.")
    with stack(reach_home) as running:
        yield running


@pytest.fixture
def reach(reach_stack: Any, monkeypatch: pytest.MonkeyPatch) -> Iterator[Broker]:
    """Makes `ReachAgent()`, `Provider(...)` and the `reach` command use the test stack and no other."""
    monkeypatch.setenv("REACH_HOME", str(reach_stack.home))
    for variable in ("REACH_URL", "REACH_OPERATOR_URL"):
        monkeypatch.delenv(variable, raising=False)
    broker = Broker(reach_stack.home)
    yield broker
    if broker.added:
        for identity in broker.control("identity.list"):
            if identity["name"] in broker.added:
                broker.control("identity.remove", name=identity["name"])
