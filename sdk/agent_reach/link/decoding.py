"""Keeps pamqp from dropping a connection over a message's properties.

RabbitMQ passes on properties that pamqp cannot decode, such as a timestamp in nanoseconds. The error would
close the consumer's connection and leave the message at the head of its queue. What pamqp can decode is
unchanged, so other users of it in this process see no difference.
"""

from collections.abc import Callable
from typing import Any

from pamqp import decode

Decoded = tuple[int, Any]
_FALLBACKS: dict[str, Callable[[bytes], Decoded]] = {
    "shortstr": lambda data: (1 + data[0], data[1 : 1 + data[0]].decode(errors="replace")),
    "timestamp": lambda data: (8, None),
    "table": lambda data: (4 + int.from_bytes(data[:4]), {}),
}


def _lenient(strict: Callable[[bytes], Decoded], fallback: Callable[[bytes], Decoded]) -> Any:
    def decoder(data: bytes) -> Decoded:
        try:
            return strict(data)
        except Exception:
            return fallback(data)

    return decoder


def tolerate_odd_properties() -> None:
    while _FALLBACKS:
        kind, fallback = _FALLBACKS.popitem()
        decode.METHODS[kind] = _lenient(decode.METHODS[kind], fallback)
