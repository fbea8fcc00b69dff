"""Runs a converted model. Safe to use from several threads; the model runs without the GIL."""

import json
import os
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from reach_broker.search.model_files import GRAPH, MANIFEST, TOKEN_VECTORS, TOKENIZER

Floats = NDArray[np.float32]
Role = Literal["request", "tool"]

MAX_TOKENS = 128
URGENT_THREADS = min(2, os.cpu_count() or 1)
# No token is nearly this long on average, and tokenising text that is then cut off is wasted time.
_CHARACTERS_PER_TOKEN = 8
_MAX_CHARACTERS = MAX_TOKENS * _CHARACTERS_PER_TOKEN


def unit(vector: Floats) -> Floats:
    return vector / np.float32(max(float(vector @ vector) ** 0.5, 1e-9))


def _session(folder: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Its threads spin between the steps of one run, and never when idle.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        str(folder / GRAPH),
        options,
        providers=["CPUExecutionProvider"],
        # The fused kernel is several times slower than the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )


class Embedder:
    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / MANIFEST).read_text())
        self.name = folder.name
        self.dimensions: int = manifest["dimensions"]
        self._prompts = {"request": manifest["query_prompt"], "tool": manifest["document_prompt"]}
        self._token_vectors = np.asarray(np.load(folder / TOKEN_VECTORS, mmap_mode="r"))
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._max_tokens = min(MAX_TOKENS, manifest["max_tokens"])
        self._session = _session(folder, 1)
        self._urgent_session = _session(folder, URGENT_THREADS)

    def embed(self, text: str, role: Role, *, urgent: bool = False) -> Floats:
        """A unit vector. With `urgent` it comes sooner, for more CPU time in all.

        Of a long tool it reads the start. Of a long request it reads both ends, since the question often
        follows the material that it is about.
        """
        tail = self._max_tokens // 3 if role == "request" else 1
        if len(text) > _MAX_CHARACTERS:
            end = tail * _CHARACTERS_PER_TOKEN
            text = f"{text[: _MAX_CHARACTERS - end]} {text[-end:]}"
        # The tokenizer refuses lone surrogates.
        ids = self._tokenizer.encode(self._prompts[role] + text.encode(errors="replace").decode()).ids
        if len(ids) > self._max_tokens:
            ids = ids[: self._max_tokens - tail] + ids[-tail:]
        tokens = self._token_vectors[ids or [0]].astype(np.float32)
        session = self._urgent_session if urgent else self._session
        return unit(session.run(None, {"tokens": tokens[None]})[0][0])
