"""Names of capabilities, identities and tasks, and the globs that grants use."""

import hashlib
import os
import re
import time
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

# No colon, which separates the parts of a queue name, and no `reach.` prefix, which is the broker's.
IDENTITY = re.compile(r"(?!reach\.)[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
DOMAIN = re.compile(r"\w[\w.-]{0,63}")
_NAME_CHARS = 128
_NAME = re.compile(rf"[\w.-]{{1,{_NAME_CHARS}}}")
_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_VERSION = re.compile(rf"{_NUMBER}(?:\.{_NUMBER}(?:\.{_NUMBER}(?:-[0-9A-Za-z.-]{{1,32}})?)?)?")
_TARGET = re.compile(rf"({DOMAIN.pattern}/{_NAME.pattern})(?:@({_VERSION.pattern}))?")


class Target(NamedTuple):
    """What a call asks for: `domain/name`, and a whole version, its leading numbers, or none."""

    path: str
    version: str | None

    def covers(self, version: str) -> bool:
        wanted = self.version
        return wanted is None or version == wanted or version.startswith(f"{wanted}.")


def parse_target(text: str) -> Target | None:
    match = _TARGET.fullmatch(text)
    return Target(match[1], match[2]) if match else None


def path_of(capability_id: str) -> str:
    return capability_id.partition("@")[0]


def stable_name(name: str) -> str:
    """A catalog's name for a tool, as it stands in an id. Different names never share one."""
    if _NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^\w.-]+", "_", name).strip("_")[: _NAME_CHARS - 9]
    return f"{readable}-{digest(name)[:8]}"


def full_version(version: str) -> str:
    version = version.strip().removeprefix("v")
    if not _VERSION.fullmatch(version):
        raise ValueError("a version looks like 2, 2.1, 2.1.0 or 2.1.0-beta.1")
    return version + ".0" * max(0, 2 - version.count("."))


def version_order(version: str) -> tuple[object, ...]:
    """A sort key in which a pre-release comes before its release."""
    numbers, _, label = version.partition("-")
    parts = tuple((0, int(part), "") if part.isdigit() else (1, 0, part) for part in label.split("."))
    return (*map(int, numbers.split(".")), not label, parts)


@lru_cache(maxsize=4096)
def glob_covers(glob: str, capability_id: str) -> bool:
    """A glob without `@` covers every version; `@2` covers 2.x.y."""
    path_glob, pinned, version_glob = glob.partition("@")
    path, _, version = capability_id.partition("@")
    if not fnmatchcase(path, path_glob):
        return False
    return not pinned or fnmatchcase(version, version_glob) or fnmatchcase(version, f"{version_glob}.*")


def digest(*parts: str) -> str:
    joined = "".join([f"{len(part)}:{part}" for part in parts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:32]


def new_id() -> str:
    return os.urandom(16).hex()


def new_trace_id() -> str:
    """It begins with the time, so that the audit's index of traces grows at one end."""
    return f"{now_ms():012x}{os.urandom(10).hex()}"


def task_id_for(caller: str, request_id: str, idempotency_key: str | None, step: str | None = None) -> str:
    """The id that a call has in the ledger. Caller and broker both work it out."""
    if idempotency_key is not None:
        return digest(caller, "key", idempotency_key)
    return digest(caller, "step", step) if step else digest(caller, "request", request_id)


def now_ms() -> int:
    return time.time_ns() // 1_000_000
