"""Stored evaluation sets, and the requests that are passed on to the discovery pool, which has the engine."""

from reach_broker.alerts import Alerts
from reach_broker.memory.evaluation import RECALL_DROPPED, EvalRef, EvalSet, EvalStore
from reach_broker.memory.lint import LintQuery
from reach_broker.mongo import Document
from reach_contracts.answers import Refusal
from reach_contracts.control import Nothing
from reach_contracts.status import Status
from reach_contracts.wire import encode
from reach_workers.control.methods import ANSWERED_LATER, Service, acting_on, method
from reach_workers.discovery.routes import INSPECTIONS
from reach_workers.stage import Incoming

_UNTAKEN_MS = "60000"


class Evaluations(Service):
    async def prepare(self) -> None:
        self._sets = EvalStore(self.pool.database)
        self._alerts = Alerts(self.pool.database, self.pool.settings.keep_audit_days)

    @method("eval.save", operator_only=True, audited=True)
    async def save(self, incoming: Incoming, params: EvalSet) -> None:
        """Saving a set again starts its record afresh."""
        acting_on(incoming, params.name)
        if params.identity not in self.view.identities:
            raise Refusal(Status.NOT_FOUND, f"There is no identity '{params.identity}'.")
        await self._sets.save(params)
        await self._alerts.close(RECALL_DROPPED, params.name)

    @method("eval.remove", operator_only=True, audited=True)
    async def remove(self, incoming: Incoming, params: EvalRef) -> None:
        acting_on(incoming, params.name)
        await self._sets.remove(params.name)
        await self._alerts.close(RECALL_DROPPED, params.name)

    @method("eval.list", operator_only=True)
    async def list_sets(self, incoming: Incoming, params: Nothing) -> list[Document]:
        return await self._sets.outline()

    @method("eval.run", operator_only=True)
    async def run(self, incoming: Incoming, params: EvalRef) -> object:
        return await self._pass_on(incoming)

    @method("lint")
    async def lint(self, incoming: Incoming, params: LintQuery) -> object:
        return await self._pass_on(incoming)

    async def _pass_on(self, incoming: Incoming) -> object:
        sent = {"app_id": incoming.sender, "reply_to": incoming.reply_to, "expiration": _UNTAKEN_MS}
        if not await self.pool.link.publish("", INSPECTIONS, encode(incoming.request), **sent):
            raise Refusal(Status.OVERLOADED, "No discovery worker has started. Check `reach status`.")
        return ANSWERED_LATER
