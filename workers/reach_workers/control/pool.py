"""Routes each control request to its method."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import ValidationError

from reach_broker import topology
from reach_broker.directory.view import Change, View
from reach_broker.management import Management
from reach_broker.settings import Settings
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Refusal, Result
from reach_contracts.control import Nothing, Welcome
from reach_contracts.requests import Control
from reach_contracts.status import Status
from reach_contracts.wire import measure
from reach_workers.control.methods import ANSWERED_LATER, Service, method
from reach_workers.dispatch import LedgerPool
from reach_workers.extensions import subclasses_in
from reach_workers.stage import Incoming, Stage, malformed

Decided = TypeVar("Decided")


class Greeting(Service):
    @method("hello")
    async def hello(self, incoming: Incoming, params: Nothing) -> Welcome:
        queue = routes.reply_prefix(incoming.sender or "") + ids.new_id()
        await self.pool.link.declare(lambda channel: topology.declare_private(channel, queue))
        return Welcome(
            identity=incoming.identity.name,
            reply_queue=queue,
            now=ids.now_ms(),
            heartbeat_ms=self.pool.heartbeat_ms,
        )


class ControlPool(LedgerPool):
    name = "control"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.management = Management(settings)
        self.heartbeat_ms = min(2_000, settings.lease_ms // 5)
        self._services = [service(self) for service in subclasses_in("reach_workers.control", Service)]
        self._methods = {name: each for service in self._services for name, each in service.methods().items()}
        Stage(self, "control", {"control": Control}, self._serve, prefetch=2_000)

    async def prepare(self) -> None:
        await self.directory.prepare()
        await self.ledger.prepare()
        for service in self._services:
            await service.prepare()

    async def stopped(self) -> None:
        await self.management.close()

    async def commit(self, decide: Callable[[View], tuple[Sequence[Change], Decided]]) -> Decided:
        """Change the directory, and tell the other workers before anyone is answered."""
        try:
            return await self.directory.commit(decide)
        finally:
            self.broadcast("view", version=self.view.version)

    async def _serve(self, incoming: Incoming) -> Result | None:
        request: Control = incoming.request
        found = self._methods.get(request.method)
        if found is None:
            raise Refusal(
                Status.BAD_REQUEST, f"There is no such method. There are: {', '.join(self._methods)}."
            )
        incoming.notes = {"method": request.method}
        if found.operator_only and incoming.identity.role != "operator":
            raise Refusal(Status.DENIED, f"Only an operator may call {request.method}.")
        # A registration's specs are measured one by one, so that a bad one is skipped alone.
        if request.method != "register":
            measure(request.params, "The parameters", limits.ENVELOPE_BYTES)
        try:
            params = found.params.model_validate(request.params)
        except ValidationError as error:
            raise malformed(error) from None
        version = self.view.version
        data = await found.handle(incoming, params)
        if data is ANSWERED_LATER:
            return None
        incoming.audited = found.audited
        if isinstance(data, Result):
            return data
        return Result(
            data=data, view=self.view.version if found.audited or self.view.version > version else None
        )
