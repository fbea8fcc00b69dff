"""Hiding secrets in values that are shown or remembered."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

MASK = "***"
_SECRET = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|(api|access|private|signing)key"
    r"|token$|cardnumber|^(pwd|pin|otp|cvv|cvc|ssn|jwt|auth)$|密码|口令|密钥"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET.search(re.sub(r"[\W_]", "", name[:200].lower())))


def masked(value: Any, sensitive: Collection[str] = ()) -> Any:
    """A copy in which sensitive fields and well-known secret names, at any depth, have no value."""
    if isinstance(value, dict):
        return {
            name: MASK if name in sensitive or is_secret_name(name[:200]) else masked(item, sensitive)
            for name, item in value.items()
        }
    return [masked(item, sensitive) for item in value] if isinstance(value, list) else value
