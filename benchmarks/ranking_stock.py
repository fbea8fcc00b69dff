"""The stock recipes that Discover is compared with: BM25, all-MiniLM-L6-v2, and their rank fusion."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.ranking_data import Ranker, Tool, documents
from reach_broker.search.document import parameter_text, split_camel_case, summary

STOCK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Scorer = Callable[[str], NDArray[Any]]
"""From a query to a score for each tool."""


def _words(text: str) -> list[str]:
    """Lower-case words, and character pairs for Chinese."""
    words = re.findall(r"[a-z0-9]+", split_camel_case(text).lower())
    for run in re.findall(r"[\u3400-\u9fff]+", text):
        words += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
    return words


def bm25(texts: Sequence[str], k1: float = 1.5, b: float = 0.75) -> Scorer:
    counts = [Counter(_words(text)) for text in texts]
    mean_length = sum(count.total() for count in counts) / len(texts)
    postings: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for at, count in enumerate(counts):
        saturation = k1 * (1 - b + b * count.total() / mean_length)
        for word, times in count.items():
            postings[word][at] = times * (k1 + 1) / (times + saturation)

    def score(query: str) -> NDArray[Any]:
        scores = np.zeros(len(texts))
        for word in _words(query):
            if found := postings.get(word):
                rarity = math.log(1 + (len(texts) - len(found) + 0.5) / (len(found) + 0.5))
                scores[list(found)] += rarity * np.array(list(found.values()))
        return scores

    return score


@functools.cache
def stock_model(name: str = STOCK_MODEL) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu")


def embeddings(texts: Sequence[str], queries: Sequence[str], model: str = STOCK_MODEL) -> Scorer:
    vectors = stock_model(model).encode(list(texts), normalize_embeddings=True)
    asked = dict(
        zip(queries, stock_model(model).encode(list(queries), normalize_embeddings=True), strict=True)
    )
    return lambda query: vectors @ asked[query]


def rank_fusion(*scorers: Scorer, k: int = 60) -> Scorer:
    def score(query: str) -> NDArray[Any]:
        places = np.array([np.argsort(np.argsort(-scorer(query), kind="stable")) for scorer in scorers])
        return np.asarray((1 / (k + 1 + places)).sum(axis=0))

    return score


def stock_rankers(tools: Sequence[Tool], queries: Sequence[str]) -> dict[str, Ranker]:
    """Each recipe reads a tool's name, description and parameter text."""
    texts = [f"{summary(document)} {parameter_text(document)}" for document in documents(tools)]
    keywords, meaning = functools.cache(bm25(texts)), functools.cache(embeddings(texts, queries))

    def ranker(scorer: Scorer) -> Ranker:
        return lambda query: [tools[at]["name"] for at in np.argsort(-scorer(query), kind="stable")[:10]]

    return {
        "BM25": ranker(keywords),
        "MiniLM": ranker(meaning),
        "fusion": ranker(rank_fusion(keywords, meaning)),
    }
