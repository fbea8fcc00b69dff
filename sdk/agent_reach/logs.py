"""structlog events that travel through the standard `logging` module, whose set-up is the host's."""

import logging
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict


def _to_record(_logger: object, _method: str, event: EventDict) -> dict[str, Any]:
    details = " ".join(f"{name}={value!r}" for name, value in event.items() if name != "event")
    return {"msg": f"{event['event']} {details}".rstrip(), "extra": {"reach": event}}


def get_logger(name: str) -> structlog.stdlib.BoundLogger:
    """Each record carries the event's fields as `record.reach`."""
    return structlog.stdlib.BoundLogger(
        logging.getLogger(name), [structlog.stdlib.filter_by_level, _to_record], {}
    )


def where(error: BaseException) -> dict[str, Any]:
    """An exception's type and stack. Its message is left out, because messages quote users' values."""
    stack = traceback.extract_tb(error.__traceback__)[-8:]
    return {"error": type(error).__name__, "stack": [f"{f.filename}:{f.lineno} {f.name}" for f in stack]}
