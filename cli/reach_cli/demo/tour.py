"""A walk through the four stages. Everything shown is what the broker answered."""

import asyncio
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent_reach import Result
from reach_cli.demo.cast import SERVED, Cast
from reach_cli.errors import CommandError
from reach_cli.output import cell, console, status_cell, table
from reach_contracts import ids

ENGLISH = "If I borrow 300,000 at 4% over 25 years, what do I pay a month?"
CHINESE = "孩子明天上学要穿雨靴吗"
AUDIT_WAIT_SECONDS = 30

Record = dict[str, Any]


class Tour:
    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._console = console()
        self._console.width = min(self._console.width, 110)
        self._records: list[Record] = []

    async def run(self) -> None:
        self._show_tools()
        self._heading("2. A request in English")
        await self._request(ENGLISH, {"principal": 300_000, "annual_percent": 4, "years": 25})
        self._heading("3. A request in Chinese: does my child need rain boots tomorrow?")
        await self._request(CHINESE, {"city": "上海"})
        self._heading("4. A proposal, repaired")
        await self._repair()
        self._heading("5. A denial")
        await self._denial()
        self._heading("6. The audit trail")
        self._show_audit()
        self._heading("Next")
        self._line("Watch", "reach demo --live")
        self._line("Build", "reach up --detach, then reach serve app:provider --reload")

    def _heading(self, title: str) -> None:
        self._console.print()
        self._console.rule(Text(title, "bold"), align="left", style="dim")

    def _line(self, label: str, *parts: object) -> None:
        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=10, style="cyan")
        grid.add_column(overflow="fold")
        grid.add_row(f"  {label}", Text("  ").join(map(cell, parts)))
        self._console.print(grid)

    def _show_tools(self) -> None:
        self._heading(f"1. {len(SERVED)} Python functions, registered and served over RabbitMQ")
        for domain in dict.fromkeys(spec.domain for spec in SERVED):
            names = ", ".join(spec.name for spec in SERVED if spec.domain == domain)
            self._line("Domain", cell(domain, "bold"), names)
        self._line("Caller", cell("demo-assistant", "bold"), "may call demo.life/* and nothing else")

    async def _request(self, query: str, params: dict[str, Any]) -> None:
        """`params` stands for what a model would write from the request and the candidate's schema."""
        agent = self._cast.assistant.bind(trace_id=ids.new_trace_id())
        self._line("Request", cell(query, "bold"))
        candidates = await agent.discover(query, top_k=3, context={"learn": False})
        if not candidates:
            raise CommandError("Discover found none of the demo's tools. See the discovery pool's log.")
        for place, each in enumerate(candidates):
            shown = cell(f"{each.score:.2f}  {each.capability_id}", "dim" if place else "")
            self._line("" if place else "Discover", shown)
        proposal = await agent.propose(candidates[0].capability_id, params)
        proposal.unwrap()
        self._line("Propose", _status(proposal), proposal.params)
        await self._executed(await agent.execute(proposal))

    async def _executed(self, result: Result) -> None:
        self._line("Execute", _status(result), cell(result.unwrap(), "bold"))
        await self._acked(result)

    async def _repair(self) -> None:
        agent = self._cast.assistant
        sloppy = {"degres": "63", "unit": "Fahrenheit", "to": "celsius"}
        self._line("Sent", "demo.life/convert_temperature", sloppy)
        proposal = await agent.propose("demo.life/convert_temperature", sloppy)
        self._line("Propose", _status(proposal))
        for problem in proposal.error.problems if proposal.error else ():
            self._line("", cell(f"{problem.pointer}: {problem.message}", "dim"))
        self._line("Repair", proposal.suggested_params)
        await self._executed(await agent.execute(proposal.repaired()))

    async def _denial(self) -> None:
        params = {"order_id": 42, "amount": 240}
        self._line("Sent", "demo.shop/refund_order", params)
        result = await self._cast.assistant.call("demo.shop/refund_order", params)
        self._line("Execute", _status(result), result.error and result.error.message)
        await self._acked(result)

    async def _acked(self, result: Result) -> None:
        """The ack pool writes the record a moment after the caller has its answer."""
        for _ in range(AUDIT_WAIT_SECONDS * 20):
            records = await self._cast.operator.control("audit.find", trace_id=result.trace_id)
            if any(record["stage"] == "execute" for record in records):
                self._records += reversed(records)
                return self._line("Ack", cell(f"audited, trace {result.trace_id}", "dim"))
            await asyncio.sleep(0.05)
        raise CommandError("The call's audit record has not appeared. Check the ack pool in `reach status`.")

    def _show_audit(self) -> None:
        rows = [
            (
                record["stage"],
                ids.path_of(record["capability"] or "-"),
                status_cell(record["status_code"], record["status"]),
                cell(record["severity"], "bold red" if record["severity"] == "high" else ""),
            )
            for record in self._records
        ]
        self._console.print(Padding.indent(table(["stage", "capability", "status", "severity"], rows), 2))
        self._console.print()
        self._console.print(
            Padding.indent("The audit keeps only values that a tool lists as safe. For the loan:", 2)
        )
        loan = next(record for record in self._records if record["stage"] == "execute")
        fields = [
            (each["name"], each["type"], f"{each['hash'][:12]}…", each.get("value"))
            for each in loan["params"]["fields"]
        ]
        self._console.print(Padding.indent(table(["parameter", "type", "keyed hash", "value"], fields), 2))


def _status(result: Result) -> Text:
    return status_cell(result.status_code, result.status)
