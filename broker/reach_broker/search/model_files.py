"""Where a converted model lives in the cache."""

import hashlib
import re
from pathlib import Path

GRAPH = "model.onnx"
TOKEN_VECTORS = "tokens.npy"
TOKENIZER = "tokenizer.json"
MANIFEST = "manifest.json"

# Raise this when the conversion changes: old files and their cached vectors are then left alone.
_FORMAT = 2


def model_folder(model: str, cache: Path) -> Path:
    """The folder appears by an atomic rename, so one that exists is complete."""
    identity = [str(_FORMAT), model]
    local = Path(model).expanduser()
    if local.is_dir():
        # A model that is trained again in place is another model.
        files = sorted(path for path in local.resolve().rglob("*") if path.is_file())
        identity[1:] = [f"{path}:{path.stat().st_size}:{path.stat().st_mtime_ns}" for path in files]
    digest = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:12]
    label = re.sub(r"[^A-Za-z0-9._-]+", "-", local.name)[:60]
    return cache / "models" / f"{label}-{digest}"
