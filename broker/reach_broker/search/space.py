"""One model's view of requests and tools: cached vectors, with what all texts share taken away."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from reach_broker.search import background
from reach_broker.search.embedder import Embedder, Floats, unit
from reach_broker.search.language import is_english
from reach_broker.search.vector_cache import VectorCache, text_key


class Space:
    """`query` may run on any thread; the rest belongs to the writing thread."""

    def __init__(self, model: Path, vectors: Path, *, english_only: bool) -> None:
        self.embedder = Embedder(model)
        self.cache = VectorCache(vectors, self.embedder)
        self._english_only = english_only
        self._query_prompt = self.embedder.query_prompt
        self._tool_prompt = self.embedder.document_prompt
        self._any_request = self._raw(self._query_prompt, filter(self.reads, background.REQUESTS)).mean(0)
        self._any_tool = self._raw(self._tool_prompt, filter(self.reads, background.TOOLS)).mean(0)

    def reads(self, text: str) -> bool:
        return not self._english_only or is_english(text)

    def query(self, text: str) -> Floats:
        return unit(self.embedder.embed(self._query_prompt + text) - self._any_request)

    def requests(self, texts: Sequence[str]) -> dict[str, Floats]:
        """The vectors of examples or lessons, leaving out those that this model cannot read."""
        return self._centred(self._query_prompt, texts, self._any_request)

    def tools(self, texts: Sequence[str]) -> dict[str, Floats]:
        return self._centred(self._tool_prompt, texts, self._any_tool)

    def request_key(self, text: str) -> bytes:
        return text_key(self._query_prompt + text)

    def _centred(self, prompt: str, texts: Sequence[str], centre: Floats) -> dict[str, Floats]:
        readable = [text for text in texts if self.reads(text)]
        return dict(zip(readable, map(unit, self._raw(prompt, readable) - centre), strict=True))

    def _raw(self, prompt: str, texts: Iterable[str]) -> Floats:
        return self.cache.vectors([prompt + text for text in texts]).astype(np.float32)
