"""One run of one tool, from its arguments to its outcome."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import from_json

from agent_reach.connection import Connection
from agent_reach.logs import get_logger, where
from agent_reach.provider.context import CallContext, ChainAgent
from agent_reach.provider.served import Served
from agent_reach.provider.signals import Handoff, ToolError
from agent_reach.provider.slots import Holder
from reach_contracts import limits, routes
from reach_contracts.answers import Progress, ReachError, Result
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import NotJson, TooLarge, measure, problems_of
from reach_contracts.work import Outcome, Report, Work

log = get_logger(__name__)
StopReason = Literal["cancelled", "superseded", "timeout", "shutdown"]
_UNWANTED = ("cancelled", "superseded")
PROGRESS_SECONDS = 0.1
# What bad parameters typically cause. They say nothing about the tool's health.
_CALLERS_MISTAKES = (ValueError, TypeError, LookupError, ArithmeticError)
_END = object()


class Attempt:
    progress: Progress | None = None
    _context: CallContext | None = None
    _agent: ChainAgent | None = None
    _task: asyncio.Task[Any] | None = None
    _stopped: StopReason | None = None
    _credit: asyncio.Event | None = None
    _credited = 0
    _chunks = 0
    _reporting = False

    def __init__(
        self,
        work: Work,
        served: Served,
        holder: Holder,
        connection: Connection,
        threads: Executor,
        show_errors: bool,
        on_progress: Callable[[], None] | None = None,
    ) -> None:
        self.work = work
        self._served = served
        self._holder = holder
        self._connection = connection
        self._threads = threads
        self._show_errors = show_errors
        self._on_progress = on_progress
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    async def run(self) -> Outcome:
        """Never raises: whatever the tool does becomes an outcome."""
        left_ms = self.work.stop_at - self._connection.now()
        if left_ms <= 0 or self._stopped:
            status = Status.CANCELLED if self._stopped in _UNWANTED else Status.TIMEOUT
            return self._outcome(status, effect="none", released=self._stopped == "shutdown" or None)
        try:
            arguments = self._served.arguments(self.work.params, self.context)
        except ValidationError as error:
            message = "; ".join(f"{found.pointer}: {found.message}" for found in problems_of(error))
            return self._outcome(Status.INVALID_PARAMS, message, effect="none")
        except Exception as error:
            return self._failure(error).model_copy(update={"effect": "none"})
        self._task = asyncio.current_task(self._loop)
        alarm = self._connection.alarms.set(self, left_ms, Attempt._time_out)
        began = time.perf_counter()
        try:
            outcome = await self._produce(arguments)
        except BaseException as error:
            if self._is_loop_closing(error):
                raise
            outcome = self._failure(error)
        finally:
            alarm.pop(self, None)
            self._task = None
        if self._reporting:
            self._report_progress()
        if self.work.stream:
            outcome.chunks = self._chunks
        outcome.elapsed_ms = round((time.perf_counter() - began) * 1000, 3)
        return outcome

    def _time_out(self) -> None:
        self.stop("timeout")

    def _is_loop_closing(self, error: BaseException) -> bool:
        """A cancellation that neither `stop` nor the tool caused."""
        cancelled = isinstance(error, asyncio.CancelledError) and self._task and self._task.cancelling()
        return isinstance(error, GeneratorExit | KeyboardInterrupt) or bool(cancelled and not self._stopped)

    def stop(self, reason: StopReason) -> None:
        if self._stopped and reason != "shutdown":
            return
        self._stopped = reason
        self.context().cancelled = True
        self._stop_agent()
        # A thread cannot be interrupted, so it is left to give its real outcome.
        interruptible = self._served.is_async or reason == "shutdown"
        if self._task and interruptible:
            self._task.cancel()
        elif self._credit:
            self._credit.set()

    def credit(self, sequence: int) -> None:
        self._credited = max(self._credited, sequence)
        if self._credit:
            self._credit.set()

    def context(self) -> CallContext:
        if self._context is None:
            self._context = CallContext(self.work, self._make_agent, self._note_from_any_thread)
            self._context.loop = self._loop
        return self._context

    def _make_agent(self) -> ChainAgent:
        self._agent = ChainAgent(
            self._connection, self.work, partial(self._served.slots.nested, self._holder)
        )
        self._stop_agent()
        return self._agent

    def _stop_agent(self) -> None:
        """Unless the call itself was cancelled, its children stay, for the next attempt to join."""
        if self._agent and self._stopped:
            self._agent.stop(
                refuse_more=self._stopped in _UNWANTED, keep_children=self._stopped != "cancelled"
            )

    async def _produce(self, arguments: dict[str, Any]) -> Outcome:
        served = self._served
        if served.is_generator:
            data = await self._relay_chunks(served.function(**arguments))
        elif served.is_async:
            data = await served.function(**arguments)
        else:
            data = await self._in_thread(partial(served.function, **arguments))
            if inspect.isawaitable(data):
                data = await data
        if isinstance(data, Handoff):
            return await self._hand_off(data)
        outcome = self._outcome(Status.OK, data=_as_json(data))
        if context := self._context:
            outcome.confidence, outcome.needs_confirmation = context.confidence, context.needs_confirmation
        return outcome

    def _in_thread(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        def guarded() -> Any:
            try:
                return function()
            except StopIteration as error:  # A future cannot hold it, and would never finish.
                raise RuntimeError("the function raised StopIteration") from error

        return self._loop.run_in_executor(self._threads, contextvars.copy_context().run, guarded)

    async def _hand_off(self, handoff: Handoff) -> Outcome:
        result = await self.context().call(handoff.capability, handoff.params, context=self.work.context)
        error = result.error
        # The tool finished its own part, but the next hop may have left its effect open.
        is_open = result.status_code == 202 or (
            error is not None and error.next_action in (NextAction.WAIT, NextAction.CONFIRM_RETRY)
        )
        message = error.message if error else f"It is {result.status} as task {result.task_id}."
        return self._outcome(
            Status.TOOL_ERROR if result.status_code == 202 else result.status,
            None if result.ok else f"Handed off to {handoff.capability[:300]}: {message}",
            data=result.data,
            effect="unknown" if is_open else "done",
            route=result.route or [result.capability_id or handoff.capability[:256] or "?"],
            confidence=result.confidence,
            needs_confirmation=result.needs_confirmation,
        )

    async def _relay_chunks(self, generator: Any) -> list[Any] | None:
        """Send each chunk to a caller that streams. For any other, the result is the list of chunks."""
        collected: list[Any] = []
        size = 0
        self._credit = asyncio.Event()
        source = generator if self._served.is_async else self._iterate_in_thread(generator)
        async with contextlib.aclosing(source):
            async for chunk in source:
                text = measure(chunk, "A chunk", limits.RESULT_BYTES)
                self._chunks += 1
                if self.work.stream:
                    self._report(sequence=self._chunks, data=from_json(text))
                    while self._chunks - self._credited >= limits.STREAM_WINDOW and not self._stopped:
                        self._credit.clear()
                        await self._credit.wait()
                elif (size := size + len(text)) > limits.RESULT_BYTES:
                    raise TooLarge(f"The chunks: over {limits.RESULT_BYTES:,} bytes. Use `agent.stream`.")
                else:
                    collected.append(from_json(text))
                if self._stopped:
                    raise asyncio.CancelledError
        return None if self.work.stream else collected

    async def _iterate_in_thread(self, generator: Any) -> AsyncGenerator[Any, None]:
        try:
            while (chunk := await self._in_thread(partial(next, generator, _END))) is not _END:
                yield chunk
        finally:
            if not generator.gi_running:
                await self._in_thread(generator.close)

    def _note_from_any_thread(self, progress: Progress) -> None:
        if self._thread == threading.get_ident():
            self._note_progress(progress)
        else:
            self._loop.call_soon_threadsafe(self._note_progress, progress)

    def _note_progress(self, progress: Progress) -> None:
        """The first report leaves at once. Of those that follow it closely, only the last does."""
        self.progress = progress
        if not self._reporting:
            self._reporting = True
            self._report_progress()
            self._loop.call_later(PROGRESS_SECONDS, self._catch_up, progress)

    def _catch_up(self, reported: Progress) -> None:
        self._reporting = False
        if self._task and self.progress and self.progress is not reported:
            self._note_progress(self.progress)

    def _report_progress(self) -> None:
        self._report(progress=self.progress)
        if self._on_progress:
            self._on_progress()

    def _report(self, **fields: Any) -> None:
        if self.work.relay:
            report = Report(id=self.work.id, attempt=self.work.attempt, **fields)
            self._connection.tell(routes.OUTCOME, self.work.relay, report)

    def _failure(self, error: BaseException) -> Outcome:
        if isinstance(error, ToolError):
            return self._refusal(error)
        if isinstance(error, NotJson | TooLarge):
            return self._outcome(Status.INVALID_OUTPUT, str(error))
        if self._stopped == "shutdown":
            message = "The provider shut down."
            return self._outcome(Status.NETWORK_ERROR, message, effect="unknown", released=True)
        if self._stopped in _UNWANTED:
            return self._outcome(Status.CANCELLED, "The tool was stopped while it ran.", effect="unknown")
        if self._stopped == "timeout":
            return self._outcome(Status.TIMEOUT, "The tool ran out of time.", effect="unknown")
        if isinstance(error, ReachError):
            return self._nested_failure(error.result)
        # An exception's text can hold the provider's secrets, or the caller's values.
        text = {"message": str(error)} if self._show_errors else {}
        work = self.work
        log.error(
            "tool_raised", capability=work.capability_id, trace_id=work.trace_id, **text, **where(error)
        )
        message = f"The tool raised {type(error).__name__}" + (f": {error}" if text else ".")
        status = Status.NETWORK_ERROR if isinstance(error, ConnectionError) else Status.TOOL_ERROR
        status = Status.TIMEOUT if isinstance(error, TimeoutError) else status
        return self._outcome(
            status, message, effect="unknown", unhealthy=not isinstance(error, _CALLERS_MISTAKES)
        )

    def _nested_failure(self, failed: Result) -> Outcome:
        """The tool unwrapped a nested call's failure. That counts against the nested capability, if any."""
        detail = f": {failed.error.message}" if failed.error and self._show_errors else "."
        message = f"A nested call ended with {failed.status}{detail}"
        return self._outcome(Status.TOOL_ERROR, message, effect="unknown")

    def _refusal(self, error: ToolError) -> Outcome:
        # Chunks that were produced cannot be taken back.
        effect = "done" if self._chunks and self.work.stream else "none"
        if error.retry_after_ms is not None:
            wait_ms = min(max(0, round(error.retry_after_ms)), limits.TASK_TIMEOUT_MS)
            return self._outcome(Status.RATE_LIMITED, error.message, effect=effect, retry_after_ms=wait_ms)
        if error.retryable:
            return self._outcome(Status.NETWORK_ERROR, error.message, effect=effect, unhealthy=True)
        return self._outcome(Status.TOOL_ERROR, error.message, effect=effect)

    def _outcome(self, status: Status, message: str | None = None, **fields: Any) -> Outcome:
        message = message and message[: limits.MESSAGE_CHARS].encode(errors="replace").decode()
        return Outcome(id=self.work.id, attempt=self.work.attempt, status=status, message=message, **fields)


def _as_json(data: Any) -> Any:
    """A plain copy, which the tool can no longer change while it waits to be sent."""
    return from_json(measure(data, "The result", limits.RESULT_BYTES))
