"""Making the broker match a manifest. Everything is tried as a dry run before anything changes."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Literal

from agent_reach import ReachAgent
from reach_broker.importers.documents import MAX_BYTES, DocumentError
from reach_broker.manifest import ListedSource, Manifest
from reach_broker.sources import imports
from reach_broker.sources.model import IDENTITY_PREFIX, Imported
from reach_contracts.identity import Rights
from reach_contracts.operations import Credentials
from reach_contracts.wire import Model, canonical

_METHODS = {"add": "identity.add", "change": "identity.set", "remove": "identity.remove"}


class Step(Model):
    kind: Literal["identity", "source"]
    name: str
    action: Literal["add", "change", "remove", "keep"]
    details: list[str] = []
    skipped: list[str] = []
    """A source's tools that could not be registered, each with the reason."""


class Applying:
    def __init__(self, operator: ReachAgent, manifest: Manifest, folder: Path, *, prune: bool) -> None:
        """Files that the manifest names are looked for from `folder`."""
        self._operator = operator
        self._manifest = manifest
        self._folder = folder
        self._prune = prune
        self._documents: dict[str, bytes] = {}

    async def plan(self) -> list[Step]:
        sources = [await self._import(each, dry_run=True) for each in self._manifest.sources]
        return [*await self._identity_steps(), *sources]

    async def run(self, on_issued: Callable[[Credentials], None]) -> AsyncIterator[Step]:
        """Each step once it is done. Rights come first, so that no new tool meets an old, wider grant."""
        for step in await self.plan():
            if step.kind == "identity":
                await self._set_identity(step, on_issued)
                yield step
        for source in self._manifest.sources:
            yield await self._import(source, dry_run=False)

    async def _set_identity(self, step: Step, on_issued: Callable[[Credentials], None]) -> None:
        if step.action != "keep":
            rights = {} if step.action == "remove" else {"rights": self._manifest.identities[step.name]}
            answer = await self._operator.control(_METHODS[step.action], name=step.name, **rights)
            if step.action == "add":
                on_issued(Credentials.model_validate(answer))

    async def _identity_steps(self) -> list[Step]:
        present = {
            each["name"]: Rights.model_validate({name: each[name] for name in Rights.model_fields})
            for each in await self._operator.control("identity.list")
            if each["role"] == "agent" and not each["name"].startswith(IDENTITY_PREFIX)
        }
        steps = []
        for name, rights in self._manifest.identities.items():
            details = _differences(present.get(name, Rights()), rights)
            action = "add" if name not in present else "change" if details else "keep"
            steps.append(Step(kind="identity", name=name, action=action, details=details))
        unlisted = sorted(present.keys() - self._manifest.identities.keys()) if self._prune else []
        return steps + [Step(kind="identity", name=name, action="remove") for name in unlisted]

    async def _import(self, source: ListedSource, *, dry_run: bool) -> Step:
        try:
            outcome = await self._imported(source, dry_run)
        except DocumentError as error:
            raise DocumentError(f"{source.place}: {error}") from None
        changes = {name: getattr(outcome, name) for name in ("new", "changed", "deprecated", "retired")}
        details = [f"{name} {each}" for name, found in changes.items() for each in found]
        details += ["address, auth or options"] * outcome.source_changed
        is_new = outcome.new and outcome.new == outcome.registered
        return Step(
            kind="source",
            name=source.place,
            action="add" if is_new else "change" if details else "keep",
            details=details + [f"disabled {each}" for each in outcome.disabled] + outcome.warnings,
            skipped=[f"{each.name}: {each.reason}" for each in outcome.skipped],
        )

    async def _imported(self, source: ListedSource, dry_run: bool) -> Imported:
        agent, domain, options = self._operator, source.domain or "", source.options
        # The manifest is the whole truth, so options of an earlier import are forgotten.
        shared: dict[str, Any] = {"name": source.name, "reset": True, "dry_run": dry_run}
        if source.mcp:
            return await imports.import_mcp(agent, source.mcp, domain, options, **shared)
        url = source.place if source.place.startswith(("http://", "https://")) else ""
        if source.place not in self._documents:
            self._documents[source.place] = await imports.fetch_document(url) if url else self._read(source)
        data = self._documents[source.place]
        if source.openapi:
            return await imports.import_openapi(agent, data, domain, options, document_url=url, **shared)
        return await imports.register_document(agent, data, source.domain, dry_run=dry_run)

    def _read(self, source: ListedSource) -> bytes:
        try:
            with (self._folder / source.place).open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise DocumentError(f"{error.strerror}; a path counts from {self._folder}") from None


def _differences(old: Rights, new: Rights) -> list[str]:
    before, after = _entries(old), _entries(new)
    return [f"- {each}" for each in before if each not in after] + [
        f"+ {each}" for each in after if each not in before
    ]


def _entries(rights: Rights) -> list[str]:
    entries = []
    for name, held in rights.model_dump(exclude_defaults=True).items():
        for each in held if isinstance(held, list) else [held]:
            bare = each["glob"] if isinstance(each, dict) and each.keys() == {"glob"} else each
            entries.append(f"{name} {bare if isinstance(bare, str) else canonical(bare).decode()}")
    return entries
