"""The shipped guards. Neither touches the disk or the network: the broker is not where the tool runs."""

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urlsplit

from reach_contracts.policies import HostIn, PathUnder
from reach_contracts.problem import Problem
from reach_contracts.wire import pointer

# Parsers disagree about where a host ends if it is next to any of these.
_AMBIGUOUS_IN_URL = re.compile(r"[\x00-\x20\x7f\\]")
_PLAIN_HOST = re.compile(r"[a-z0-9._:-]+")


def guard_problem(guard: PathUnder | HostIn, params: dict[str, Any]) -> Problem | None:
    """A list is checked item by item. An absent or null parameter passes."""
    value = params.get(guard.param)
    for item in value if isinstance(value, list) else [] if value is None else [value]:
        if isinstance(guard, PathUnder) and not (isinstance(item, str) and is_under(item, guard.folder)):
            message = f"must be a path inside {guard.folder}"
        elif isinstance(guard, HostIn) and not (isinstance(item, str) and is_on_host(item, guard.hosts)):
            message = f"must be an http(s) URL on {', '.join(guard.hosts)}"
        else:
            continue
        return Problem(pointer=pointer([guard.param]), message=message, rule=guard.kind)
    return None


def is_under(path: str, folder: str) -> bool:
    """A relative path is taken from `folder`. No `..` passes, since a symbolic link can bend it."""
    base = posixpath.normpath(folder.replace("\\", "/"))
    for spelling in {path, unquote(path)}:
        slashed = spelling.replace("\\", "/")
        if "\0" in slashed or ".." in slashed.split("/") or slashed.startswith("~"):
            return False
        is_rooted = slashed.startswith("/") or ":" in slashed.partition("/")[0]
        if is_rooted and not f"{posixpath.normpath(slashed)}/".startswith(base.rstrip("/") + "/"):
            return False
    return True


def is_on_host(url: str, hosts: tuple[str, ...] | list[str]) -> bool:
    """A pattern with a port allows only that port."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").removesuffix("."), parts.port
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or _AMBIGUOUS_IN_URL.search(url):
        return False
    spellings = (host, f"{host}:{port or (443 if parts.scheme == 'https' else 80)}")
    allowed = any(fnmatchcase(spelling, pattern.lower()) for pattern in hosts for spelling in spellings)
    return allowed and bool(_PLAIN_HOST.fullmatch(host))
