"""Joining the host program's OpenTelemetry trace, without depending on OpenTelemetry."""

import sys


def current_trace(only: str | None = None) -> dict[str, str]:
    """A request's `trace_id` and `parent_span`, if the host is inside a span (of the trace `only`)."""
    # A host that has not imported the API has no span. One that is still importing it has no function yet.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return {}
    trace_id = f"{span.trace_id:032x}"
    return {"trace_id": trace_id, "parent_span": f"{span.span_id:016x}"} if only in (None, trace_id) else {}
