"""JSON on the wire.

A message body is one envelope or an array of them, called a frame. Envelopes in a frame share nothing but
the trip: each is decoded, refused and answered on its own.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json, to_json

from reach_contracts import limits
from reach_contracts.problem import Problem


class Model(BaseModel):
    """A message whose reader ignores fields that a later release adds."""

    # NaN is written as such, not as null, so that `measure` can refuse it.
    model_config = ConfigDict(ser_json_inf_nan="constants", use_attribute_docstrings=True, defer_build=True)


class StrictModel(Model):
    """Input in which an unknown field is a mistake: a misspelt `idempotency_key` must not pass unseen."""

    model_config = ConfigDict(extra="forbid")


class NotJson(ValueError):
    pass


class TooLarge(ValueError):
    pass


def encode(message: BaseModel) -> bytes:
    return message.__pydantic_serializer__.to_json(message, exclude_none=True)


def canonical(value: Any) -> bytes:
    """One spelling for equal JSON values, to hash or compare."""
    if isinstance(value, (dict, list)):
        return _CANONICAL.encode(value).encode()
    return to_json(value)


_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def measure(value: Any, what: str, limit: int) -> bytes:
    """Encode a user's value, refusing what JSON cannot carry or the limits do not allow."""
    try:
        text = to_json(value)
    except ValueError as error:
        # The library's message can quote the value.
        if _deeper_than(value, limits.NESTING):
            raise TooLarge(f"{what}: nested more than {limits.NESTING} deep, or circular") from None
        kind = str(error).partition("unknown type: ")[2] or "text that is not valid Unicode"
        raise NotJson(f"{what}: JSON cannot carry {kind}") from None
    if len(text) > limit:
        raise TooLarge(f"{what}: {len(text):,} bytes, over the limit of {limit:,}")
    may_be_deep = len(text) > limits.NESTING and text.count(b"[") + text.count(b"{") > limits.NESTING
    if may_be_deep and _deeper_than(value, limits.NESTING):
        raise TooLarge(f"{what}: nested more than {limits.NESTING} deep")
    if b"NaN" in text or b"Infinity" in text:
        try:
            from_json(text, allow_inf_nan=False)
        except ValueError:
            raise NotJson(f"{what}: JSON cannot carry NaN or an infinite number") from None
    return text


def _deeper_than(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        # By identity, or a value that holds itself twice would double at every level.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        if not containers:
            return False
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def decode_frame(body: bytes) -> list[Any]:
    """The envelopes in a body. They may still hold NaN or lone surrogates, which `measure` refuses."""
    try:
        value = from_json(body)
    except ValueError:
        # One envelope's lone surrogate, or its depth, must not fail the others in its frame.
        try:
            value = json.loads(body, parse_int=_integer)
        except RecursionError:
            raise TooLarge(f"the message is nested more than {limits.NESTING} deep") from None
        except ValueError as error:
            raise NotJson(f"the message is not JSON ({type(error).__name__})") from None
    if not isinstance(value, list):
        return [value]
    if len(value) > limits.FRAME_ENVELOPES:
        raise TooLarge(f"the frame has {len(value):,} envelopes, over the limit of {limits.FRAME_ENVELOPES}")
    return value


def _integer(digits: str) -> int | float:
    """An integer too long to convert becomes infinity, and is refused like one."""
    return int(digits) if len(digits) <= 4_300 else float("inf")


def frames(envelopes: Iterable[bytes]) -> Iterator[bytes]:
    """Pack encoded envelopes into as few bodies as the caps allow, in order."""
    held: list[bytes] = []
    size = 0
    for envelope in envelopes:
        if held and (len(held) == limits.FRAME_ENVELOPES or size + len(envelope) > limits.FRAME_BYTES):
            yield _body(held)
            held, size = [], 0
        held.append(envelope)
        size += len(envelope)
    if held:
        yield _body(held)


def _body(envelopes: list[bytes]) -> bytes:
    return envelopes[0] if len(envelopes) == 1 else b"[%b]" % b",".join(envelopes)


def problems_of(error: ValidationError) -> list[Problem]:
    """pydantic's findings, without the values that it would quote."""
    return [
        Problem(pointer=pointer(found["loc"]), message=found["msg"], rule=found["type"])
        for found in error.errors(include_input=False, include_url=False)[:20]
    ]


def pointer(path: Iterable[object]) -> str:
    text = "".join("/" + str(part)[:200].replace("~", "~0").replace("/", "~1") for part in path)
    return text.encode(errors="replace").decode()
