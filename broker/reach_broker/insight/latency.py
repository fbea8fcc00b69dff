"""Durations as a histogram that workers can add up. A percentile is right to about 5%, or 0.1 ms."""

from collections.abc import Mapping
from math import expm1, log1p

_BINS_PER_E = 10


def bin_of(ms: float) -> int:
    return int(log1p(ms) * _BINS_PER_E) if ms > 0 else 0


def percentile(counts: Mapping[str, int], share: float) -> float | None:
    """`counts` is by bin, as MongoDB keeps it."""
    wanted = share * sum(counts.values())
    for number in sorted(counts, key=int):
        wanted -= counts[number]
        if wanted <= 0:
            return round(expm1((int(number) + 0.5) / _BINS_PER_E), 1)
    return None
