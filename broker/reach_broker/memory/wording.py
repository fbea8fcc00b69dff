"""Wording that the broker adds to a capability's own: generated triggers, and accepted suggestions.

It is stored apart from the registry, so a provider that registers again does not undo it.
"""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from reach_broker.memory.llm import LanguageModel
from reach_broker.memory.summaries import shortened
from reach_broker.search.terms import terms
from reach_contracts import ids
from reach_contracts.capability import CapabilitySpec

MOST_TRIGGERS = 12
CONTRIBUTORS = ("user", "subject")
"""The fields that list whose queries a suggestion, or accepted wording, was drafted from."""
NOTHING_ACCEPTED: dict[str, object] = {"description": None, "triggers": [], "user": [], "subject": []}
_DRAFTED_TRIGGERS = 6
_DESCRIPTION_CHARS = 2_000
_WORDS = re.compile(r"([\u3400-\u9fff]{2,})|([^\W\d_\u3400-\u9fff]{3,30})")
_TRIGGERS_TASK = (
    f"Write up to {MOST_TRIGGERS} short phrases, in English and in Chinese, that people who need this tool "
    "would use and that its description lacks."
)
_DRAFT_TASK = (
    "A search failed to find this tool for the requests in `missed`. Rewrite its description so that it "
    'is found, with a sentence that starts "Use it when", and give short trigger phrases. Claim nothing '
    "new for the tool, and copy no name, number or other personal detail from a request."
)


class AddedWording(BaseModel):
    generated: list[str] = []
    generated_for: str | None = None
    """The `basis` of the spec that the triggers were generated from."""
    triggers: list[str] = []
    description: str | None = None
    description_for: str | None = None

    def applied_to(self, spec: CapabilitySpec) -> CapabilitySpec:
        """Once the owner writes a new description, that replaces what was derived from the old one."""
        current = basis(spec)
        generated = self.generated if self.generated_for == current else []
        description = self.description if self.description_for == current else None
        triggers = [*spec.triggers, *self.triggers, *generated]
        return spec.model_copy(update={"description": description or spec.description, "triggers": triggers})


class _Triggers(BaseModel):
    triggers: list[str]


class Draft(_Triggers):
    description: str


def basis(spec: CapabilitySpec) -> str:
    return ids.digest(spec.name, spec.description)


async def generate_triggers(model: LanguageModel, spec: CapabilitySpec) -> list[str] | None:
    reply = await model.ask(_TRIGGERS_TASK, _described(spec), _Triggers)
    return _tidy(reply.triggers) if reply else None


async def draft(model: LanguageModel | None, spec: CapabilitySpec, missed: Sequence[str]) -> Draft | None:
    reply = model and await model.ask(_DRAFT_TASK, _described(spec) | {"missed": missed}, Draft)
    if reply and reply.description.strip():
        return Draft(
            description=shortened(reply.description, _DESCRIPTION_CHARS), triggers=_tidy(reply.triggers)
        )
    if not (words := _recurring(spec, missed)):
        return None
    sentence = f"Use it for requests about: {', '.join(words)}."
    return Draft(description=f"{spec.description} {sentence}".strip(), triggers=words)


def _recurring(spec: CapabilitySpec, missed: Sequence[str]) -> list[str]:
    """Words that several of the queries share and the capability lacks. One query's own details stay out."""
    known = set(terms(" ".join([spec.name, spec.description, *spec.triggers])))
    queries: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for query in missed:
        words: dict[str, str] = {}
        for run, word in _WORDS.findall(query.casefold()):
            if run:
                found = terms(run)
                words |= {term: term for term in found if len(term) == 2 and set(term) <= set(found)}
            else:
                words |= dict.fromkeys(terms(word), word)
        spellings = words | spellings
        queries.update(term for term in words if term not in known)
    return [spellings[term] for term, count in queries.most_common(_DRAFTED_TRIGGERS) if count > 1]


def _described(spec: CapabilitySpec) -> dict[str, object]:
    description = spec.description[:_DESCRIPTION_CHARS]
    return {"name": spec.name, "description": description, "examples": spec.examples[:5]}


def _tidy(phrases: list[str]) -> list[str]:
    return list(dict.fromkeys(shortened(each, 80) for each in phrases if each.strip()))[:MOST_TRIGGERS]
