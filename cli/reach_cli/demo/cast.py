"""The demo's identities and providers, which exist only while it runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from agent_reach import ReachAgent
from agent_reach.registration import register_all, until_discoverable
from reach_cli.demo import everyday, shop
from reach_cli.errors import CommandError
from reach_contracts.capability import CapabilitySpec
from reach_contracts.identity import Rights

LIFE, SHOP = "demo.life/*", "demo.shop/*"
RIGHTS = {
    "demo-tools": Rights.model_validate({"provide": [LIFE, SHOP], "allow": [LIFE]}),
    "demo-assistant": Rights.model_validate({"allow": [LIFE]}),
    "demo-clerk": Rights.model_validate({"allow": [SHOP]}),
    "demo-manager": Rights(approve=[SHOP]),
}
UNSERVED = CapabilitySpec(
    domain="demo.shop", name="print_label", description="Print a shipping label. Nobody serves it."
)
PROVIDERS = (everyday.provider, shop.provider)
SERVED = [spec for provider in PROVIDERS for spec in provider.capabilities]


@dataclass(frozen=True)
class Cast:
    operator: ReachAgent
    assistant: ReachAgent
    clerk: ReachAgent
    manager: ReachAgent


@asynccontextmanager
async def assembled(operator_url: str) -> AsyncIterator[Cast]:
    async with ReachAgent(operator_url) as operator, AsyncExitStack() as cleanup:
        await _clear_leftovers(operator)
        urls = {}
        for name, rights in RIGHTS.items():
            urls[name] = (await operator.control("identity.add", name=name, rights=rights))["url"]
            cleanup.push_async_callback(_dismiss, operator, name)
        await register_all(operator.connection, [UNSERVED.model_dump(mode="json")])
        cleanup.push_async_callback(_set_state, operator, "retired")
        for provider in PROVIDERS:
            provider.url = urls["demo-tools"]
            await cleanup.enter_async_context(provider)
        await _set_state(operator, "active")
        await until_discoverable(operator.connection, 60_000)
        agents = [
            await cleanup.enter_async_context(ReachAgent(urls[name], default_timeout_ms=30_000))
            for name in ("demo-assistant", "demo-clerk", "demo-manager")
        ]
        yield Cast(operator, *agents)


async def _clear_leftovers(operator: ReachAgent) -> None:
    """A demo that was killed leaves its identities. One of the same name with other grants is not ours."""
    if any(each["replicas"] for each in await operator.control("capability.list", glob=LIFE)):
        raise CommandError(
            "Another `reach demo` is running on this stack. Stop it first; if it was killed, wait 20 s."
        )
    for identity in await operator.control("identity.list"):
        if (name := identity["name"]) in RIGHTS:
            if not RIGHTS[name].model_dump().items() <= identity.items():
                raise CommandError(f"The demo needs the name '{name}'. Set REACH_HOME to another folder.")
            await _dismiss(operator, name)


async def _dismiss(operator: ReachAgent, name: str) -> None:
    await operator.control("task.cancel_all", caller=name)
    await operator.control("identity.remove", name=name)


async def _set_state(operator: ReachAgent, state: str) -> None:
    """Retired between runs, so that no real agent discovers a tool that answers from sample data."""
    for spec in (*SERVED, UNSERVED):
        # A start that failed half-way has not registered them all.
        await operator.ask("capability.set_state", {"capability": spec.id, "state": state})
