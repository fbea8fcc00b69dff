"""MCP on standard input and output: one JSON message a line."""

import asyncio
import contextlib
import os
import sys
import threading
from typing import Any

from pydantic_core import to_json

from agent_reach import protocol
from agent_reach.agent import ReachAgent
from agent_reach.background import Background
from agent_reach.logs import get_logger, where
from agent_reach.mcp_server import messages
from agent_reach.mcp_server.resending import ResendingToolbox
from agent_reach.protocol import Message, RequestId, RpcFault
from reach_contracts import limits

log = get_logger(__name__)


def _write(message: Message | list[Message]) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(to_json(message) + b"\n")
        sys.stdout.buffer.flush()


def _read_lines(loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[bytes]) -> None:
    """In a thread, since standard input may be a file or a console. An overlong line arrives cut short."""
    # Apart from sys.stdin, whose lock a blocked thread would hold as the interpreter exits.
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as source:
        while line := source.readline(limits.ENVELOPE_BYTES):
            loop.call_soon_threadsafe(lines.put_nowait, line)
            while line and not line.endswith(b"\n"):
                line = source.readline(limits.ENVELOPE_BYTES)
    loop.call_soon_threadsafe(lines.put_nowait, b"")


class _Line:
    def __init__(self, agent: ReachAgent, wait_ms: int) -> None:
        self._agent = agent
        self._wait_ms = wait_ms
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.cancelled = False

    def toolbox(self, bound: dict[str, Any]) -> ResendingToolbox:
        return ResendingToolbox(self._agent.bind(**bound), self._wait_ms, lambda: self.gone)

    def notify(self, message: Message) -> None:
        if not self.cancelled:
            _write(message)


class StdioServer:
    def __init__(self, agent: ReachAgent, wait_ms: int) -> None:
        self._agent = agent
        self._wait_ms = wait_ms
        self._open: dict[RequestId, _Line] = {}

    async def serve(self) -> None:
        """Until standard input ends, and what was asked before that is answered."""
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        threading.Thread(target=_read_lines, args=(asyncio.get_running_loop(), lines), daemon=True).start()
        requests = Background()
        while line := await lines.get():
            if line.strip():
                requests.spawn(self._take(line))
        await asyncio.sleep(0)
        # The client is leaving, and may not read what follows.
        for unanswered in self._open.values():
            unanswered.gone.cancel()
        await requests.drain(self._wait_ms / 1000 + 5)

    async def _take(self, line: bytes) -> None:
        try:
            message = protocol.parse(line)
            if isinstance(message, list):
                protocol.check_batch(message)
        except RpcFault as fault:
            return _write(protocol.failure(None, fault.code, fault.message))
        if isinstance(message, list):
            if responses := list(filter(None, await asyncio.gather(*map(self._respond, message)))):
                _write(responses)
        elif response := await self._respond(message):
            _write(response)
        return None

    async def _respond(self, message: Any) -> Message | None:
        request_id = protocol.id_of(message)
        try:
            asked = protocol.read_request(message)
            if asked.is_notification:
                if line := self._open.pop(messages.cancelled_by(asked), None):
                    line.gone.cancel()
                    line.cancelled = True
                return None
            line = self._open[request_id] = _Line(self._agent, self._wait_ms)
            try:
                result = await messages.answer(asked, messages.is_stateless(asked, None), line)
            finally:
                self._open.pop(request_id, None)
        except RpcFault as fault:
            return protocol.failure(request_id, fault.code, fault.message, fault.data)
        except Exception as error:
            log.error("request_failed", **where(error))
            return protocol.failure(
                request_id, protocol.INTERNAL_ERROR, "The server failed. The call may have run."
            )
        return None if line.cancelled else protocol.success(request_id, result)
