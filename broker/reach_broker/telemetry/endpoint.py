"""`/metrics`, `/healthz` and `/readyz`. Each answer comes from the event loop, so a stuck loop fails them."""

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from agent_reach.logs import get_logger, where
from reach_broker.telemetry.metrics import Sample, exposition
from reach_broker.telemetry.settings import TelemetrySettings

log = get_logger(__name__)
ANSWER_SECONDS = 8
Collect = Callable[[], Awaitable[Iterable[Sample]]]


async def _nothing() -> Iterable[Sample]:
    return ()


def serve_telemetry(process: str, is_ready: Callable[[], bool], collect: Collect = _nothing) -> None:
    """Serves for as long as the running event loop does. Without `REACH_METRICS_PORT`, it does nothing."""
    settings = TelemetrySettings.load()
    if settings.metrics_port is None:
        return
    try:
        server = _Server((settings.metrics_host, settings.metrics_port), _Handler)
    except OSError as error:
        sys.exit(
            f"Cannot serve metrics on {settings.metrics_host}:{settings.metrics_port}: {error.strerror}. "
            "Give each process its own REACH_METRICS_PORT, and check REACH_METRICS_HOST."
        )
    server.process, server.is_ready, server.collect = process, is_ready, collect
    server.loop = asyncio.get_running_loop()
    # The loop accepts connections, so nothing polls while nobody asks.
    server.loop.add_reader(server.fileno(), server.handle_request)


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    timeout = 0
    process: str
    is_ready: Callable[[], bool]
    collect: Collect
    loop: asyncio.AbstractEventLoop

    async def answer(self, path: str) -> HTTPStatus | list[Sample]:
        if path == "/metrics":
            return [Sample("reach_ready", self.is_ready(), (self.process,)), *await self.collect()]
        if path == "/readyz":
            return HTTPStatus.OK if self.is_ready() else HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.OK if path == "/healthz" else HTTPStatus.NOT_FOUND

    def handle_error(self, request: socket.socket | tuple[bytes, socket.socket], client_address: Any) -> None:
        if (error := sys.exception()) and not isinstance(error, OSError):
            log.warning("scrape_failed", **where(error))


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = ANSWER_SECONDS

    def do_GET(self) -> None:
        asked = asyncio.run_coroutine_threadsafe(
            self.server.answer(self.path.partition("?")[0]), self.server.loop
        )
        try:
            answer = asked.result(ANSWER_SECONDS)
        except TimeoutError:
            asked.cancel()
            answer = HTTPStatus.SERVICE_UNAVAILABLE
        if isinstance(answer, HTTPStatus):
            status, body = answer, f"{answer.phrase}\n".encode()
        else:
            status, body = HTTPStatus.OK, exposition(answer)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Probes come every few seconds, and would drown the log."""
