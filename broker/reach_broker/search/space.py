"""One model's view of requests and tools: cached vectors, with what all texts share taken away."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reach_broker.search import background
from reach_broker.search.embedder import Embedder, Floats, Role, unit
from reach_broker.search.language import is_english
from reach_broker.search.vector_cache import Halves, VectorCache


class Space:
    """`query` and `lesson` may run on any thread; the rest belongs to the writing thread."""

    def __init__(self, model: Path, vectors: Path, *, english_only: bool) -> None:
        self.embedder = Embedder(model)
        self.cache = VectorCache(vectors, self.embedder)
        self._english_only = english_only
        self._centres = {
            "request": self._centre(background.REQUESTS, "request"),
            "tool": self._centre(background.TOOLS, "tool"),
        }

    def reads(self, text: str) -> bool:
        return not self._english_only or is_english(text)

    def query(self, text: str) -> Floats:
        return unit(self.embedder.embed(text, "request", urgent=True) - self._centres["request"])

    def lesson(self, vectors: Mapping[str, bytes]) -> Halves | None:
        """From a request's uncentred vectors by model, if they include this model's."""
        if (stored := vectors.get(self.embedder.name)) is None:
            return None
        centred = np.frombuffer(stored, np.float16).astype(np.float32) - self._centres["request"]
        return unit(centred).astype(np.float16)

    def vectors(self, texts: Sequence[str], role: Role) -> dict[str, Floats]:
        """By text, leaving out the texts that this model cannot read."""
        readable = list(filter(self.reads, texts))
        centred = self.cache.vectors(readable, role).astype(np.float32) - self._centres[role]
        return dict(zip(readable, map(unit, centred), strict=True))

    def _centre(self, texts: Sequence[str], role: Role) -> Floats:
        vectors = self.cache.vectors(list(filter(self.reads, texts)), role)
        return np.asarray(vectors.mean(axis=0, dtype=np.float32))
