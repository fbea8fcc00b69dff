"""Runs a converted model. Safe to use from several threads; the model runs without the GIL."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from reach_broker.search.model_files import GRAPH, MANIFEST, TOKEN_VECTORS, TOKENIZER

Floats = NDArray[np.float32]

MAX_TOKENS = 128
# No token is nearly this long on average, and tokenising text that is then cut off is wasted time.
_MAX_CHARACTERS = MAX_TOKENS * 8


def unit(vector: Floats) -> Floats:
    return vector / np.float32(max(float(vector @ vector) ** 0.5, 1e-9))


class Embedder:
    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / MANIFEST).read_text())
        self.name = folder.name
        self.dimensions: int = manifest["dimensions"]
        self.query_prompt: str = manifest["query_prompt"]
        self.document_prompt: str = manifest["document_prompt"]
        self._token_vectors = np.asarray(np.load(folder / TOKEN_VECTORS, mmap_mode="r"))
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(min(MAX_TOKENS, manifest["max_tokens"]))
        options = onnxruntime.SessionOptions()
        # The model runs on its caller's thread: there is no pool to wake, and none that spins when idle.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            str(folder / GRAPH), options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> Floats:
        """A unit vector. The caller puts `query_prompt` or `document_prompt` in front of the text."""
        # The tokenizer refuses lone surrogates.
        ids = self._tokenizer.encode(text[:_MAX_CHARACTERS].encode(errors="replace").decode()).ids
        tokens = self._token_vectors[ids].astype(np.float32)
        return unit(self._session.run(None, {"tokens": tokens[None]})[0][0])
