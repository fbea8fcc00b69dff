"""Building audit records. No message of any error goes into one, since messages can quote values."""

import hashlib
import itertools
import os
from typing import Any, Literal

from pydantic_core import to_json

from reach_broker.directory.view import Capability
from reach_broker.policy.chain import Origin
from reach_broker.schemas import Schema
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.audit import AckEvent, AuditRecord, Digest, FieldDigest
from reach_contracts.masking import is_secret_name, masked
from reach_contracts.status import Status
from reach_contracts.wire import canonical

StageName = Literal["discover", "propose", "execute", "control"]
SAFE_VALUE_BYTES = 1_024
DIGESTED_FIELDS = 200
REMEMBERED_BYTES = 64 * 1024
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object", list: "array"}
_HIGH = (Status.DENIED, Status.UNAUTHENTICATED, Status.OUTCOME_UNKNOWN)
_SERIALS = map("{:016x}".format, itertools.count(int.from_bytes(os.urandom(7))))


def audit_id(at: int, unique: str | None = None) -> str:
    """Ids sort by time, so one index serves both."""
    return f"{at:012x}{next(_SERIALS) if unique is None else unique}"


class Auditor:
    def __init__(self, key: bytes) -> None:
        self._hasher = hashlib.blake2b(key=key, digest_size=12)

    def hash(self, name: str, text: bytes) -> str:
        hasher = self._hasher.copy()
        hasher.update(b"%b\0%b" % (name.encode(), text))
        return hasher.hexdigest()

    def event(
        self,
        stage: StageName,
        origin: Origin | None,
        result: Result,
        at: int,
        capability: Capability | None = None,
        params: dict[str, Any] | None = None,
    ) -> AckEvent:
        status = result.status
        record: AuditRecord = {
            "id": audit_id(at),
            "at": at,
            "stage": stage,
            "caller": origin.caller if origin else None,
            "capability": result.capability_id,
            "status": status.value,
            "status_code": result.status_code,
            "severity": "info" if not result.error else "high" if status in _HIGH else "warning",
            "trace_id": result.trace_id,
            "elapsed_ms": result.elapsed_ms,
        }
        _add_present(record, result, _FROM_RESULT)
        event: AckEvent = {"audit": record}
        if origin:
            _add_present(record, origin, _FROM_ORIGIN)
            if origin.chain:
                chain = [*origin.chain, *filter(None, [result.capability_id])]
                record |= {"root": origin.root, "chain": chain, "chain_hash": ids.digest(origin.root, *chain)}
        if params is not None:
            record["params"] = self._digest(params, capability, capability.input if capability else None)
        if capability and result.ok and stage == "execute":
            # After a handoff the data is another capability's, so this one's safe fields do not apply.
            record["result"] = self._digest(
                result.data, capability, None if result.route else capability.output
            )
        if capability and result.error and result.status is Status.INVALID_PARAMS:
            named = (((each.pointer + "/").split("/")[1], each.rule) for each in result.error.problems)
            record["rejected"] = [
                f"{name}:{rule}" for name, rule in named if name in capability.input.property_names
            ]
        if origin and origin.session_id and capability and stage == "execute" and result.status_code != 202:
            event["memory"] = _memory(capability, params, result)
        return event

    def _digest(self, value: Any, capability: Capability | None, schema: Schema | None) -> Digest:
        fields: list[FieldDigest] = []
        if capability and schema and type(value) is dict:
            for name in schema.property_names:
                if name in value and len(fields) < DIGESTED_FIELDS:
                    fields.append(self._field(name, value[name], capability))
        return {"type": _TYPES.get(type(value), "null"), "size": len(to_json(value)), "fields": fields}

    def _field(self, name: str, value: Any, capability: Capability) -> FieldDigest:
        text = canonical(value)
        is_secret = name in capability.sensitive or is_secret_name(name)
        digest: FieldDigest = {
            "name": name,
            "type": _TYPES.get(type(value), "null"),
            "size": len(text),
            "hash": "" if is_secret else self.hash(name, text),
        }
        if name in capability.spec.audit_safe and not is_secret and len(text) <= SAFE_VALUE_BYTES:
            digest["value"] = canonical(masked(value, capability.sensitive)).decode()
        return digest


_FROM_RESULT = ("retry_count", "slow", "provider", "task_id", "route", "fallback_for", "replayed")
_FROM_ORIGIN = ("session_id", "user", "subject", "via", "parent_span")


def _add_present(record: Any, source: object, names: tuple[str, ...]) -> None:
    for name in names:
        if value := getattr(source, name):
            record[name] = value


def _memory(capability: Capability, params: dict[str, Any] | None, result: Result) -> dict[str, Any]:
    """As JSON text, cut where it is too long to keep. A handoff's result is remembered under its own hop."""
    shown = {"params": params, "result": None if result.route else result.data}
    texts = {name: to_json(masked(value, capability.sensitive)) for name, value in shown.items()}
    memory: dict[str, Any] = {
        name: text[:REMEMBERED_BYTES].decode(errors="ignore") for name, text in texts.items()
    }
    memory["cut"] = [name for name, text in texts.items() if len(text) > REMEMBERED_BYTES]
    return memory
