"""Where the local stack keeps its state, and the credentials that it leaves there."""

import os
from pathlib import Path


def reach_home() -> Path:
    return Path(os.environ.get("REACH_HOME") or "~/.agent-reach").expanduser().absolute()


def credential_file(identity: str, home: Path | None = None) -> Path:
    """The file that holds the AMQP URL of a built-in identity."""
    return (home or reach_home()) / "credentials" / f"{identity}.url"


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
