"""An MCP server as a child process. Only `reach bridge mcp` uses this, never the bridge pool."""

import asyncio
import contextlib
import os
import signal

from mcp.client.stdio import get_default_environment
from pydantic_core import to_json

from reach_broker.importers.mcp_config import McpServer
from reach_contracts import limits
from reach_workers.bridge.failures import NotSent
from reach_workers.bridge.mcp.transport import Message, Transport

GOODBYE_SECONDS = 2


class OverStdio(Transport):
    def __init__(self, server: McpServer) -> None:
        super().__init__(server.secrets)
        self._server = server
        self._process: asyncio.subprocess.Process | None = None
        self._reading: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        await self.close()
        server = self._server
        try:
            self._process = await asyncio.create_subprocess_exec(
                os.path.expanduser(server.command or ""),
                *server.args,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                # Not the whole environment, which may hold the operator's URL.
                env=get_default_environment() | server.env,
                cwd=server.cwd and os.path.expanduser(server.cwd),
                limit=2 * limits.RESULT_BYTES,
                # So that its own children can be ended with it, and Ctrl-C lets its calls finish.
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it holds a NUL character"
            command = self.quote(server.command or "")
            raise NotSent(f"The command {command!r} could not be started: {cause}.") from None
        self._reading = asyncio.create_task(self._read(self._process))

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        reason = "The MCP server exited."
        try:
            while line := await process.stdout.readline():
                # A log line that lacks its newline runs into the message after it.
                start = 0 if line.startswith((b"{", b"[{")) else max(line.find(b'{"'), 0)
                self._receive(line[start:])
        except ValueError:
            reason = "The MCP server wrote a line that is too long."
        finally:
            self._lose(reason)

    async def ask(self, request: Message, headers: dict[str, str], chain_token: str | None = None) -> Message:
        return await self._exchange(request, lambda: self.tell(request, headers))

    async def tell(self, message: Message, headers: dict[str, str]) -> None:
        stdin = self._process and self._process.stdin
        if not stdin or stdin.is_closing() or not self._reading or self._reading.done():
            raise NotSent("The MCP server has exited.")
        stdin.write(to_json(message) + b"\n")
        # If the pipe breaks, the reader sees the server's end and fails the request.
        with contextlib.suppress(ConnectionError):
            await stdin.drain()

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is None or process.stdin is None or self._reading is None:
            return
        process.stdin.close()
        try:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), GOODBYE_SECONDS)
                _signal_group(process, number)
        except asyncio.CancelledError:
            _signal_group(process, signal.SIGKILL)
            raise
        finally:
            self._reading.cancel()
        await asyncio.wait([self._reading])


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
