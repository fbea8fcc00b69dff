"""Better wording: triggers that a language model writes, and drafts that an operator accepts."""

import asyncio
from collections import defaultdict

from reach_broker.directory.view import Kind
from reach_broker.memory import wording
from reach_broker.memory.lessons import LessonStore
from reach_broker.memory.llm import LanguageModel
from reach_broker.memory.schedule import schedule
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.wording import CONTRIBUTORS, NOTHING_ACCEPTED, AddedWording
from reach_broker.mongo import EXPIRY_INDEX, Document, expiry
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.capability import CapabilitySpec
from reach_contracts.control import Nothing
from reach_contracts.operations import CapabilityRef
from reach_contracts.status import Status
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.discovery.routes import WORDING
from reach_workers.following import announce, announce_and_wait
from reach_workers.stage import Incoming

LEAST_MISSES = 2
DRAFTS_A_RUN = 50
_MISSES_READ = 20_000
_MISSES_A_DRAFT = 24
# A worker that takes a capability's triggers in hand has this long before another may.
_CLAIM_MS = 90_000


class Suggestions(Service):
    async def prepare(self) -> None:
        pool = self.pool
        self._settings = settings = MemorySettings.load(pool.settings.home)
        self._model = LanguageModel.if_set(settings)
        self._wording, self._suggestions = pool.database[WORDING], pool.database["suggestions"]
        await self._suggestions.create_indexes([EXPIRY_INDEX])
        schedule(pool.background, pool.database, "suggestions", settings.suggest_every_hours, self._draft_all)
        if self._model:
            self._without_triggers = dict.fromkeys(self.view.versions, 0)
            self.view.listeners.append(self._changed)
            pool.background.every(1, self._generate_triggers)

    def _spec(self, path: str) -> CapabilitySpec | None:
        """The version that Discover indexes."""
        return next((each.parse().spec for each in self.view.versions.get(path, ()) if each.in_service), None)

    def _changed(self, kind: Kind, key: str) -> None:
        if kind == "capability":
            self._without_triggers[ids.path_of(key)] = 0

    async def _generate_triggers(self) -> None:
        """Registration does not wait for the model. The newest go first, and a failure is tried again."""
        waiting, now = self._without_triggers, ids.now_ms()
        for path in [path for path, due in reversed(waiting.items()) if due <= now][:100]:
            waiting[path] = ids.now_ms() + _CLAIM_MS
            if await self._has_triggers(path) and waiting[path]:
                del waiting[path]

    async def _has_triggers(self, path: str) -> bool:
        spec, now = self._spec(path), ids.now_ms()
        if spec is None or self._model is None:
            return True
        basis = wording.basis(spec)
        stored = await self._wording.find_one_and_update(
            {"_id": path}, {"$setOnInsert": {"generated": []}}, upsert=True, return_document=True
        )
        if stored.get("generated_for") == basis:
            return True
        unclaimed = {"_id": path, "$nor": [{"claimed_for": basis, "claimed_at": {"$gt": now - _CLAIM_MS}}]}
        claim = await self._wording.update_one(unclaimed, {"$set": {"claimed_for": basis, "claimed_at": now}})
        if not claim.matched_count:
            return False
        triggers = await wording.generate_triggers(self._model, spec)
        if triggers is None:
            await asyncio.sleep(1)
            return False
        await self._wording.update_one(
            {"_id": path}, {"$set": {"generated": triggers, "generated_for": basis}}
        )
        announce(self.pool, WORDING, [path])
        return True

    async def _draft_all(self) -> None:
        decided = {
            each["_id"]: each["decided_at"]
            async for each in self._wording.find({"decided_at": {"$gt": 0}}, {"decided_at": 1})
        }
        missed: defaultdict[str, list[Document]] = defaultdict(list)
        for each in await LessonStore(self.pool.database).find(
            {"missed": True, "positive": True}, _MISSES_READ
        ):
            if each["at"] > decided.get(each["capability"], 0):
                missed[each["capability"]].append(each)
        for path in sorted(missed, key=lambda path: -len(missed[path]))[:DRAFTS_A_RUN]:
            await self._draft(path, missed[path][:_MISSES_A_DRAFT])

    async def _draft(self, path: str, lessons: list[Document]) -> None:
        spec, queries = self._spec(path), list(dict.fromkeys(each["query"] for each in lessons))
        if spec is None or len(queries) < LEAST_MISSES:
            return
        stored = await self._wording.find_one({"_id": path}) or {}
        added = AddedWording.model_validate(stored)
        if draft := await wording.draft(self._model, added.applied_to(spec), queries):
            suggestion = draft.model_dump() | {
                "capability": path,
                "basis": wording.basis(spec),
                "missed": len(queries),
                "at": ids.now_ms(),
                "expires_at": expiry(lessons[-1]["at"], self._settings.keep_learned_days),
            }
            for who in CONTRIBUTORS:
                # A draft builds on what was accepted before, and so holds those people's words too.
                suggestion[who] = list({*stored.get(who, ()), *(each[who] for each in lessons)} - {None})
            await self._suggestions.replace_one({"_id": path}, suggestion, upsert=True)

    @method("suggestion.list", operator_only=True)
    async def list_suggestions(self, incoming: Incoming, params: Nothing) -> list[Document]:
        shown = dict.fromkeys(("capability", "description", "triggers", "missed", "at"), 1)
        return await self._suggestions.find({}, {"_id": 0, **shown}).sort("missed", -1).to_list(1_000)

    @method("suggestion.draft", operator_only=True)
    async def draft_now(self, incoming: Incoming, params: Nothing) -> list[Document]:
        await self._draft_all()
        return await self.list_suggestions(incoming, params)

    @method("suggestion.accept", operator_only=True, audited=True)
    async def accept(self, incoming: Incoming, params: CapabilityRef) -> None:
        suggestion = await self._suggestion(incoming, params)
        spec = self._spec(suggestion["_id"])
        if spec is None or wording.basis(spec) != suggestion["basis"]:
            message = "The capability has changed since this was drafted. Run `reach suggest --draft`."
            raise Refusal(Status.CONFLICT, message)
        await self._decide(
            suggestion["_id"],
            {"description": suggestion["description"], "description_for": suggestion["basis"]},
            {"$addToSet": {name: {"$each": suggestion[name]} for name in ("triggers", *CONTRIBUTORS)}},
        )

    @method("suggestion.reject", operator_only=True, audited=True)
    async def reject(self, incoming: Incoming, params: CapabilityRef) -> None:
        await self._decide((await self._suggestion(incoming, params))["_id"], {}, {})

    @method("suggestion.revert", operator_only=True, audited=True)
    async def revert(self, incoming: Incoming, params: CapabilityRef) -> None:
        """Takes back every suggestion that was accepted for a capability."""
        path = ids.path_of(params.capability)
        acting_on(incoming, path)
        if not await self._wording.find_one({"_id": path, "description": {"$type": "string"}}):
            raise Refusal(Status.NOT_FOUND, f"No suggestion has been accepted for {path}.")
        await self._decide(path, NOTHING_ACCEPTED, {})

    async def _suggestion(self, incoming: Incoming, params: CapabilityRef) -> Document:
        acting_on(incoming, params.capability)
        if found := await self._suggestions.find_one({"_id": ids.path_of(params.capability)}):
            return found
        raise Refusal(
            Status.NOT_FOUND, f"There is no suggestion for {params.capability}. See `reach suggest`."
        )

    async def _decide(self, path: str, fields: Document, more: Document) -> None:
        """The queries missed so far are not drafted from again."""
        update = {"$set": fields | {"decided_at": ids.now_ms()}, **more}
        await self._wording.update_one({"_id": path}, update, upsert=True)
        await self._suggestions.delete_one({"_id": path})
        await announce_and_wait(self.pool, WORDING, [path])
