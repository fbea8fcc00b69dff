import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from reach_broker.search.embedder import Embedder
from reach_broker.search.engine import SearchSettings
from reach_broker.search.model_files import model_folder
from reach_broker.search.prepare import ensure_models
from reach_broker.settings import default_cache

PREPARE = [sys.executable, "-m", "reach_broker.search.prepare"]
OFFLINE = {**os.environ, "HF_HUB_OFFLINE": "1"}


@pytest.fixture
def tiny_model(tmp_path):
    """A one-layer BERT with random weights, which converts far sooner than a real model."""
    folder = tmp_path / "tiny"
    folder.mkdir()
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "weather", "in", "taxi"]
    tokenizer = Tokenizer(models.WordPiece({word: n for n, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(
        '{"model_type": "bert", "vocab_size": 8, "hidden_size": 32, "num_hidden_layers": 1,'
        ' "num_attention_heads": 2, "intermediate_size": 32}'
    )
    table = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32)
    save_file({"embeddings.word_embeddings.weight": table}, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def test_concurrent_runs_convert_once_after_an_interrupted_one(tiny_model, tmp_path):
    cache = tmp_path / "cache"
    folder = model_folder(tiny_model, cache)
    partial = folder.with_name(f"{folder.name}.partial")
    partial.mkdir(parents=True)
    (partial / "model.onnx").write_text("cut short")

    command = [*PREPARE, "--cache", cache, tiny_model]
    runs = [subprocess.Popen(command, env=OFFLINE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    output = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], output
    assert output.count("Converting") == 1
    assert not partial.exists()
    embedder = Embedder(folder)
    weather, taxi = (embedder.embed(text, "request") for text in ("weather " * 500, "taxi"))
    assert weather @ weather == pytest.approx(1, abs=1e-5)
    assert weather @ taxi < 0.95


def test_a_local_model_that_changes_is_another_model(tiny_model, tmp_path):
    before = model_folder(tiny_model, tmp_path)
    (tmp_path / "tiny" / "model.safetensors").write_text("trained again")
    assert model_folder(tiny_model, tmp_path) != before


def test_a_failure_names_the_settings(tmp_path):
    (tmp_path / "a file").touch()
    result = subprocess.run([*PREPARE, "--cache", tmp_path / "a file"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "REACH_EMBEDDING_MODEL" in result.stderr
    assert "Traceback" not in result.stderr


def test_serving_needs_neither_torch_nor_the_hub(state):
    ensure_models(SearchSettings().models, default_cache())
    script = """
import sys
from pathlib import Path
from reach_broker.search.engine import *
from reach_broker.settings import default_cache
engine = SearchEngine(Path(sys.argv[1]), default_cache(), SearchSettings(), None)
engine.sync([Document("a/b", "a", "b", "Weather")])
assert engine.search("rain", None, 1).hits
assert not {"torch", "transformers", "huggingface_hub", "qdrant_client"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, state], env=OFFLINE, check=True)
