"""Logging for the broker's own processes: one JSON object a line."""

import logging

import structlog
from structlog.typing import EventDict

from agent_reach.logs import where


def log_as_json(process: str, level: str) -> None:
    def flatten(_logger: object, _method: str, event: EventDict) -> EventDict:
        record: logging.LogRecord = event["_record"]
        event.pop("exc_info", None)
        if record.exc_info and record.exc_info[1]:
            event.update(where(record.exc_info[1]))
        return {**event, "logger": record.name, "process": process, **getattr(record, "reach", {})}

    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                flatten,
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper("iso"),
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.JSONRenderer(ensure_ascii=False),
            ]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("agent_reach", "reach_broker", "reach_workers", "reach_gateway"):
        logging.getLogger(package).setLevel(level.upper())
    # The link reports its own losses, once. These would repeat each one with every try.
    for package in ("aiormq", "aio_pika"):
        logging.getLogger(package).setLevel(logging.CRITICAL)
