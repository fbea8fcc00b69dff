"""Log files. Processes append to them directly, so logging never waits for the supervisor."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO

MAX_BYTES = 10 * 2**20


def open_log(path: Path) -> IO[bytes]:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    return path.open("ab")


def rotate(path: Path) -> None:
    """Move a full log's end to `NAME.log.1`. The file itself stays, because its writer has it open."""
    with suppress(OSError):
        if path.stat().st_size > MAX_BYTES:
            try:
                path.with_name(f"{path.name}.1").write_bytes(_last(path, MAX_BYTES))
            finally:
                os.truncate(path, 0)


def tail(path: Path, lines: int = 40) -> str:
    try:
        text = _last(path, 8_000).decode(errors="replace")
    except OSError:
        return ""
    return "\n".join(text.strip().splitlines()[-lines:])


def _last(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size)
