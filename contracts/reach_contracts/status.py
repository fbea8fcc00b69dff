"""The status table: every way a request can end, whose doing it was, and what to do next."""

from enum import StrEnum
from typing import Literal, NamedTuple


class Status(StrEnum):
    OK = "ok"
    ACCEPTED = "accepted"
    AWAITING_APPROVAL = "awaiting_approval"
    BAD_REQUEST = "bad_request"
    UNAUTHENTICATED = "unauthenticated"
    DENIED = "denied"
    NOT_FOUND = "not_found"
    CONFLICT = "conflict"
    RETIRED = "retired"
    TOO_LARGE = "too_large"
    INVALID_PARAMS = "invalid_params"
    TOOL_ERROR = "tool_error"
    RATE_LIMITED = "rate_limited"
    CANCELLED = "cancelled"
    INTERNAL_ERROR = "internal_error"
    INVALID_OUTPUT = "invalid_output"
    NETWORK_ERROR = "network_error"
    CIRCUIT_OPEN = "circuit_open"
    NO_PROVIDER = "no_provider"
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    BUDGET_EXCEEDED = "budget_exceeded"
    LOOP_DETECTED = "loop_detected"
    OUTCOME_UNKNOWN = "outcome_unknown"


class NextAction(StrEnum):
    FIX_PARAMS = "fix_params"
    RETRY_LATER = "retry_later"
    REDISCOVER = "rediscover"
    CONFIRM_RETRY = "confirm_retry"
    WAIT = "wait"
    GIVE_UP = "give_up"


class Row(NamedTuple):
    code: int
    fault: Literal["caller", "tool", "broker"] | None
    next_action: NextAction | None
    meaning: str


_S, _N = Status, NextAction
STATUS_TABLE: dict[Status, Row] = {
    _S.OK: Row(200, None, None, "The call succeeded."),
    _S.ACCEPTED: Row(202, None, None, "The task is on disk and has not finished."),
    _S.AWAITING_APPROVAL: Row(202, None, None, "The task waits for a person's approval."),
    _S.BAD_REQUEST: Row(400, "caller", _N.FIX_PARAMS, "The request is malformed."),
    _S.UNAUTHENTICATED: Row(401, "caller", _N.GIVE_UP, "A credential is missing, invalid or expired."),
    _S.DENIED: Row(403, "caller", _N.GIVE_UP, "A grant, scope, guard or approver forbids the call."),
    _S.NOT_FOUND: Row(404, "caller", _N.REDISCOVER, "There is no such capability, version or task."),
    _S.CONFLICT: Row(409, "caller", _N.GIVE_UP, "A key or version is already used for something else."),
    _S.RETIRED: Row(410, "caller", _N.REDISCOVER, "The version is out of service."),
    _S.TOO_LARGE: Row(413, "caller", _N.FIX_PARAMS, "The request is past a limit of size or nesting."),
    _S.INVALID_PARAMS: Row(422, "caller", _N.FIX_PARAMS, "The parameters do not match the schema."),
    _S.TOOL_ERROR: Row(424, "tool", _N.GIVE_UP, "The tool refused, or an idempotent tool raised."),
    _S.RATE_LIMITED: Row(429, "caller", _N.RETRY_LATER, "A rate limit was reached."),
    _S.CANCELLED: Row(499, "caller", _N.GIVE_UP, "The call was cancelled."),
    _S.INTERNAL_ERROR: Row(500, "broker", _N.GIVE_UP, "The broker failed on this request."),
    _S.INVALID_OUTPUT: Row(502, "tool", _N.GIVE_UP, "The tool ran, but its result breaks its contract."),
    _S.NETWORK_ERROR: Row(502, "tool", _N.RETRY_LATER, "The tool, or what it depends on, is unreachable."),
    _S.CIRCUIT_OPEN: Row(503, "tool", _N.RETRY_LATER, "The tool keeps failing, so calls are held back."),
    _S.NO_PROVIDER: Row(503, "tool", _N.RETRY_LATER, "Nobody is serving the capability."),
    _S.OVERLOADED: Row(503, "broker", _N.RETRY_LATER, "A queue is full, or the ledger is unreachable."),
    _S.TIMEOUT: Row(504, "tool", _N.RETRY_LATER, "The deadline passed."),
    _S.BUDGET_EXCEEDED: Row(504, "caller", _N.GIVE_UP, "The chain has too little time left for this hop."),
    _S.LOOP_DETECTED: Row(508, "caller", _N.GIVE_UP, "The chain revisits a capability, or is too long."),
    _S.OUTCOME_UNKNOWN: Row(520, "tool", _N.CONFIRM_RETRY, "The call started and may have had its effect."),
}
