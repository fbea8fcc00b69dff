"""Turns a sentence-transformers model into files that run without torch. Only `prepare` imports this.

The graph takes one text at a time. That needs no padding or mask, and a text's vector cannot depend
on its batch, as it would with int8 activations that are scaled per tensor.
"""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import utils as hub
from onnxruntime.quantization import QuantType, quantize_dynamic
from sentence_transformers import SentenceTransformer
from transformers.utils.logging import disable_progress_bar

from reach_broker.search.embedder import Embedder
from reach_broker.search.errors import SearchError
from reach_broker.search.model_files import GRAPH, MANIFEST, TOKEN_VECTORS, TOKENIZER

_SAMPLE = "What is the weather in Oslo?"
_LEAST_COSINE = 0.9


class _OneText(torch.nn.Module):  # type: ignore[misc]
    """The model from token vectors on. The table of token vectors is most of a multilingual model, and
    stays outside the graph so that it can be memory-mapped."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        transformer, *after = model
        self.transformer = transformer.auto_model
        self.after = torch.nn.ModuleList(after)

    def forward(self, tokens: Any) -> Any:
        states = self.transformer(inputs_embeds=tokens).last_hidden_state
        features = {"token_embeddings": states, "attention_mask": torch.ones(states.shape[:2])}
        for module in self.after:
            features = module(features)
        return features["sentence_embedding"]


def _skip_unused_tokens(model: Any) -> None:
    """A BERT-like model that pools its first token has no use for the others after its last attention."""
    if getattr(model[1], "pooling_mode", None) != "cls":
        return
    if model[0].auto_model.config.model_type in ("bert", "roberta", "xlm-roberta"):
        last = model[0].auto_model.encoder.layer[-1].attention.output
        last.register_forward_pre_hook(lambda _, inputs: tuple(states[:, :1] for states in inputs))


def _hide_loading_bars() -> None:
    """transformers turns off the download's bars with its own, and those are worth seeing."""
    shows_downloads = not hub.are_progress_bars_disabled()  # type: ignore[attr-defined]
    disable_progress_bar()
    if shows_downloads:
        hub.enable_progress_bars()  # type: ignore[attr-defined]


def convert(name: str, target: Path, report: Callable[[str], None]) -> None:
    report(f"Loading {name} (downloaded on first use)")
    _hide_loading_bars()
    model = SentenceTransformer(
        name, device="cpu", model_kwargs={"dtype": torch.float32, "attn_implementation": "eager"}
    ).eval()
    expected = model.encode_query(_SAMPLE, normalize_embeddings=True)
    _skip_unused_tokens(model)
    graph = _OneText(model).eval()
    table = graph.transformer.get_input_embeddings().weight.detach()
    sample = table[model.tokenizer(_SAMPLE)["input_ids"]][None]

    report("Converting it to int8 ONNX")
    full = target / "float.onnx"
    # The exporter and the quantiser warn about things that no user can act on.
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        exported = torch.onnx.export(
            graph,
            (sample,),
            input_names=["tokens"],
            output_names=["vector"],
            dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
            dynamo=True,
            verbose=False,
        )
        exported.save(full)
        # Seven-bit weights cannot overflow on processors without VNNI.
        quantize_dynamic(
            full,
            target / GRAPH,
            op_types_to_quantize=["MatMul"],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
    logging.disable(logging.NOTSET)
    full.unlink()

    np.save(target / TOKEN_VECTORS, table.numpy().astype(np.float16))
    model.tokenizer.backend_tokenizer.save(str(target / TOKENIZER))
    prompts = model.prompts or {}
    manifest = {
        "dimensions": len(expected),
        "max_tokens": model.max_seq_length,
        "query_prompt": prompts.get("query") or "",
        "document_prompt": prompts.get("document") or prompts.get("passage") or "",
    }
    (target / MANIFEST).write_text(json.dumps(manifest))

    if (cosine := float(Embedder(target).embed(_SAMPLE, "request") @ expected)) < _LEAST_COSINE:
        raise SearchError(f"it does not survive conversion to int8 (cosine {cosine:.2f}); choose another")
