"""The `Provider`: a domain's functions, served to the broker."""

import asyncio
import contextlib
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError

from agent_reach.background import run_loop
from agent_reach.provider.context import CallContext
from agent_reach.provider.functions import Function
from agent_reach.provider.runner import TOOL_THREADS
from agent_reach.provider.runtime import Runtime
from agent_reach.provider.served import Served
from reach_contracts import limits
from reach_contracts.capability import AuthType, CapabilitySpec, JsonSchema
from reach_contracts.policies import HostIn, PathUnder, RateLimit, RetryPolicy, TimeoutBudget
from reach_contracts.wire import problems_of

Tool = TypeVar("Tool", bound=Callable[..., Any])
DEFAULT_CONCURRENCY = 64


class Options(TypedDict, total=False):
    """`CapabilitySpec` says what each means."""

    name: str
    version: str
    description: str
    examples: Sequence[str]
    counter_examples: Sequence[str]
    triggers: Sequence[str]
    tags: Mapping[str, str]
    input_schema: JsonSchema
    output_schema: JsonSchema | None
    auth: AuthType
    idempotent: bool
    timeout_hint_ms: int
    rate_limit: RateLimit
    retry: RetryPolicy
    timeout: TimeoutBudget
    fallback: str
    dedupe_on: Sequence[str]
    dedupe_for: float
    approval: bool | JsonSchema
    requires_user: bool
    guards: Sequence[PathUnder | HostIn]
    audit_safe: Sequence[str]
    sensitive: Sequence[str]


class Provider:
    """`url` defaults to $REACH_URL, then to the local `dev` identity.

    With `show_errors`, the text of an unexpected exception reaches the caller and the log. That is off,
    except for `dev`, because such text can hold secrets.
    """

    def __init__(
        self,
        domain: str,
        url: str | None = None,
        *,
        drain_ms: int = limits.DRAIN_MS,
        show_errors: bool | None = None,
    ) -> None:
        self.domain = domain
        self.url = url
        self.drain_ms = drain_ms
        self.show_errors = show_errors
        self.draft = False
        """Lets the `dev` identity change even a versioned contract. `reach serve --reload` sets it."""
        self._served: dict[str, Served] = {}
        self._runtime: Runtime | None = None

    @property
    def capabilities(self) -> list[CapabilitySpec]:
        return [served.spec for served in self._served.values()]

    @overload
    def capability(self, function: Tool, /) -> Tool: ...

    @overload
    def capability(
        self, /, *, concurrency: int = DEFAULT_CONCURRENCY, **options: Unpack[Options]
    ) -> Callable[[Tool], Tool]: ...

    def capability(
        self, function: Any = None, /, *, concurrency: int = DEFAULT_CONCURRENCY, **options: Unpack[Options]
    ) -> Any:
        """Offer a function, sync or async, plain or a generator. It stays a plain function.

        At most `concurrency` calls of it run at once in this process.
        """

        def offer(tool: Tool) -> Tool:
            found = Function(tool)
            derived = {
                "name": tool.__name__,
                "description": found.description,
                "input_schema": found.input_schema,
                "output_schema": found.output_schema,
            }
            try:
                spec = CapabilitySpec.model_validate({**derived, **options, "domain": self.domain})
            except ValidationError as error:
                problems = "; ".join(f"{each.pointer[1:]}: {each.message}" for each in problems_of(error))
                raise TypeError(f"Bad options for the capability {tool.__name__}: {problems}") from None
            if spec.id in self._served:
                raise ValueError(f"{spec.id} is offered twice. Give one of them another name or version.")
            self._served[spec.id] = Served(
                spec, tool, found.arguments, found.is_async, found.is_generator, concurrency
            )
            return tool

        return offer if function is None else offer(function)

    def add(
        self,
        spec: CapabilitySpec,
        handler: Callable[..., Any],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        register: bool = True,
    ) -> None:
        """Serve a capability that is described by data, with an async `handler(params, ctx)`.

        With `register=False` it must be in the registry already. While serving, follow with `refresh`.
        """

        def arguments(params: dict[str, Any], context: Callable[[], CallContext]) -> dict[str, Any]:
            return {"params": params, "ctx": context()}

        is_generator = inspect.isasyncgenfunction(handler)
        self._served[spec.id] = Served(spec, handler, arguments, True, is_generator, concurrency, register)

    def remove(self, capability_id: str) -> None:
        del self._served[capability_id]

    async def refresh(self) -> None:
        """Bring a running provider in line with what was added and removed."""
        if self._runtime:
            await self._runtime.refresh()

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise RuntimeError("This provider is already serving.")
        runtime = Runtime(self.url, self._served, self.show_errors, self.draft)
        await runtime.start()
        self._runtime = runtime
        return self

    async def __aexit__(self, *_: object) -> None:
        runtime, self._runtime = self._runtime, None
        if runtime:
            await runtime.stop(self.drain_ms / 1000)

    async def serve(self, on_ready: Callable[[], object] | None = None) -> None:
        """Serve until SIGTERM or SIGINT, then finish the calls in hand."""
        stopping = asyncio.Event()
        loop = asyncio.get_running_loop()
        # Before the first call can arrive. Windows has no such handlers, nor has any thread but the main one.
        with contextlib.suppress(NotImplementedError, RuntimeError, ValueError):
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stopping.set)
        async with self:
            if on_ready:
                on_ready()
            await stopping.wait()
            # A second Ctrl-C ends the process without waiting.
            loop.remove_signal_handler(signal.SIGINT)

    def run(self, on_ready: Callable[[], object] | None = None) -> None:
        """`serve`, on an event loop of its own, as a program's last act."""
        run_loop(self.serve(on_ready))
        for thread in threading.enumerate():
            if thread.name.startswith(TOOL_THREADS):
                thread.join(1)
                if thread.is_alive():
                    # Python would wait for it at exit, however long the drain has been over.
                    sys.stdout.flush()
                    os._exit(0)
