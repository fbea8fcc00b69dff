"""The gateway process: a worker that keeps the directory in view, with two HTTP listeners before it."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from agent_reach import ReachAgent
from agent_reach.link.amqp import LinkDown
from agent_reach.logs import get_logger
from reach_broker import credentials
from reach_broker.management import Management
from reach_gateway.apps import CallsApp, OperatorApp
from reach_gateway.dashboard import create_dashboard
from reach_gateway.door import Door
from reach_gateway.settings import GatewaySettings
from reach_workers.launch import load_settings, run_worker
from reach_workers.pool import Pool

log = get_logger(__name__)
DRAIN_SECONDS = 25


class Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
        )

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The worker takes the signals, and stops both listeners."""
        yield


def _bind(host: str, port: int, variable: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        sys.exit(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another port with {variable}.")


class Gateway(Pool):
    name = "gateway"
    # A revocation holds within a second, even if its event was lost.
    poll_seconds = 0.5
    settings: GatewaySettings

    def __init__(self, settings: GatewaySettings) -> None:
        super().__init__(settings)
        password = credentials.built_in_password(settings, "gateway")
        self.agent = ReachAgent(Management(settings).url_for("gateway", password))
        self._door = Door(self, self.agent, settings)
        # Made before the directory is loaded, since it indexes what it sees arrive.
        self._calls_app = CallsApp(self._door)
        self._calls = _bind(settings.gateway_host, settings.gateway_port, "REACH_GATEWAY_PORT")
        self._operators = _bind(settings.operator_host, settings.operator_port, "REACH_OPERATOR_PORT")

    async def started(self) -> None:
        await self._connect_agent()
        operator_app = OperatorApp(self._door, create_dashboard(self.settings, self.agent))
        self.requests.spawn(self._listen(self._calls_app, self._calls))
        self.requests.spawn(self._listen(operator_app, self._operators))

    async def _connect_agent(self) -> None:
        """The control pool makes the gateway's RabbitMQ user, and may not have started yet."""
        while True:
            try:
                return await self.agent.connect()
            except (LinkDown, PermissionError) as error:
                log.info("waiting_for_control_pool", error=type(error).__name__)
                await asyncio.sleep(0.3)

    async def _listen(self, app: ASGIApp, bound: socket.socket) -> None:
        listener = Listener(app)
        serving = asyncio.create_task(listener.serve([bound]))
        # A listener that fails takes the process with it, so that it is restarted.
        serving.add_done_callback(lambda _: self._stopping.set())
        await self._stopping.wait()
        listener.should_exit = True
        await serving

    def disconnected(self) -> None:
        """HTTP requests outlive the link: the agent sends them again."""

    async def stopped(self) -> None:
        await self.agent.close()


def run_gateway() -> None:
    run_worker(Gateway, load_settings(GatewaySettings))
