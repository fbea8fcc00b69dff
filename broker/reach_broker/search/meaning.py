"""How close a query is to a tool in one model's space, given its description, examples and lessons.

A tool's examples and one learner's lessons are the same kind of evidence. Together they move the
tool's vector toward the requests it serves. One that nearly repeats the query counts again by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reach_broker.search.embedder import Floats
from reach_broker.search.vector_cache import Halves

# The weight of one example beside the description.
PULL = 0.5
# Requests resemble each other more than they resemble descriptions. Without this discount, which grows
# with the number of examples, tools that have them would bury tools that do not.
DISCOUNT = 0.18
HALF_MATURE_AT = 5
# The share of the nearest example, when it is nearer than the whole.
NEAREST = 0.2
# Above this similarity an example or a counter-example says nearly the same as the query.
ECHO = 0.75
ECHO_GAIN = 2.0
# A counter-example counts by how much closer it is than anything that speaks for the tool.
PUSH = 1.0


@dataclass(frozen=True, slots=True)
class Evidence:
    """Texts that speak for a tool or against it."""

    total: Floats
    """The weighted sum of those that speak for it."""
    rows: Halves
    """The examples, then the counter-examples."""
    positives: int

    @classmethod
    def of(cls, description: Floats, positive: Sequence[Floats], negative: Sequence[Floats]) -> "Evidence":
        total = description + np.float32(PULL) * sum(positive, np.zeros_like(description))
        rows = np.array([*positive, *negative], np.float16) if positive or negative else _NO_ROWS
        return cls(total, rows, len(positive))


_NO_ROWS = np.zeros((0, 0), np.float16)


def maturity(examples: Floats) -> Floats:
    """From 0 with no examples toward 1 with many."""
    return examples / (examples + np.float32(HALF_MATURE_AT))


def similarities(query: Floats, tools: Sequence[Evidence], lessons: Sequence[Evidence | None]) -> Floats:
    """About 0 for an unrelated tool, and 0.4 to 0.8 for the right one."""
    totals = np.array([tool.total for tool in tools])
    evidence = [(at, tool) for at, tool in enumerate(tools) if len(tool.rows)]
    for at, learned in enumerate(lessons):
        if learned and len(learned.rows):
            totals[at] += learned.total
            evidence.append((at, learned))
    if not evidence:
        return totals @ query

    cosines = (np.concatenate([item.rows for _, item in evidence], dtype=np.float32) @ query).tolist()
    counts, best, worst = [0] * len(tools), [0.0] * len(tools), [0.0] * len(tools)
    start = 0
    for at, item in evidence:
        middle, end = start + item.positives, start + len(item.rows)
        counts[at] += item.positives
        best[at] = max([best[at], *cosines[start:middle]])
        worst[at] = max([worst[at], *cosines[middle:end]])
        start = end
    count, example, counter = np.array([counts, best, worst], np.float32)

    cosine = totals @ query / np.sqrt(np.einsum("ij,ij->i", totals, totals))
    support = np.maximum(np.maximum(cosine, example), 0)
    result: Floats = (
        (cosine + NEAREST * (count > 0) * np.maximum(example - cosine, 0))
        - DISCOUNT * maturity(count)
        + ECHO_GAIN * np.maximum(example - np.maximum(counter, ECHO), 0)
        - ECHO_GAIN * np.maximum(counter - np.maximum(example, ECHO), 0)
        - PUSH * np.maximum(counter - support, 0)
    )
    return result
