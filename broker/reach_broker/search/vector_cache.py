"""Vectors on disk, by model and text, shared by all the workers of an installation."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from reach_broker.search.embedder import Embedder, Role

Halves = NDArray[np.float16]

# Enough for 100,000 tools with examples. Beyond it the oldest go, and are embedded again if needed.
_MAX_VECTORS = 600_000
_THREADS = min(4, os.cpu_count() or 1)


def text_key(text: str, role: Role) -> bytes:
    return hashlib.blake2b(f"{role}:{text}".encode(errors="replace"), digest_size=16).digest()


class VectorCache:
    """For one thread at a time. It stores digests of texts, never the texts."""

    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._embedder = embedder
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="embed")
        self.embedded = 0
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{embedder.name}.db"
        # SQLite does not wait for its lock when two processes switch a new file to WAL together.
        with FileLock(f"{path}.lock"):
            try:
                self._db = _open(path)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                    raise
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                self._db = _open(path)

    def vectors(self, texts: Sequence[str], role: Role) -> Halves:
        """A row for each text, embedding those that are new."""
        keys = [text_key(text, role) for text in texts]
        wanted = dict(zip(keys, texts, strict=True))
        found = self._read(list(wanted))
        if missing := [key for key in wanted if key not in found]:
            vectors = self._threads.map(lambda key: self._embedder.embed(wanted[key], role), missing)
            new = {
                key: vector.astype(np.float16).tobytes() for key, vector in zip(missing, vectors, strict=True)
            }
            with self._db:
                self._db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new.items())
                self._db.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", (_MAX_VECTORS,)
                )
            found |= new
            self.embedded += len(new)
        rows = np.frombuffer(b"".join(found[key] for key in keys), np.float16)
        return rows.reshape(len(keys), self._embedder.dimensions)

    def close(self) -> None:
        self._threads.shutdown()
        self._db.close()

    def _read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys), 500):
            chunk = keys[start : start + 500]
            marks = ",".join("?" * len(chunk))
            found.update(self._db.execute(f"SELECT key, vector FROM vectors WHERE key IN ({marks})", chunk))
        return found


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=60, check_same_thread=False)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB NOT NULL UNIQUE, vector BLOB NOT NULL)")
    return db
