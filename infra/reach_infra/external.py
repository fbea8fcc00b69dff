"""Servers that the stack uses but does not run. A wrong URL is reported before any pool waits on it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from reach_infra.errors import StackError
from reach_infra.ports import accepts

URL_VARIABLES = {
    "amqp": "REACH_AMQP_URL",
    "management": "REACH_MANAGEMENT_URL",
    "mongodb": "REACH_MONGO_URL",
    "qdrant": "REACH_QDRANT_URL",
}
_SCHEME_PORTS = {"amqp": 5672, "amqps": 5671, "http": 80, "https": 443}
_QDRANT_PORT = 6333


def public_address(url: str) -> str:
    """The URL without its login, and without its query, which may hold a key."""
    parts = (node.partition("://") for node in _nodes(url))
    return ",".join(f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" for scheme, _, rest in parts)


def _nodes(url: str) -> list[str]:
    return re.split(r",\s*(?=(?:amqp|http)s?://)", url)


def given_urls(env: Mapping[str, str]) -> dict[str, str]:
    urls = {variable: env[variable] for variable in URL_VARIABLES.values() if env.get(variable)}
    if ("REACH_AMQP_URL" in urls) != ("REACH_MANAGEMENT_URL" in urls):
        raise StackError(
            "Set both REACH_AMQP_URL and REACH_MANAGEMENT_URL (such as http://HOST:15672) to use an existing "
            "RabbitMQ, or neither to run one here."
        )
    for variable, url in urls.items():
        if "://" not in url:
            raise StackError(f"{variable} is not a URL. Write it as SCHEME://HOST:PORT, or unset it.")
        problem = _mongo_problem(url) if variable == "REACH_MONGO_URL" else _port_problem(variable, url)
        if problem:
            raise StackError(
                f"{variable} points at {public_address(url)}, but {problem}. "
                "Start that server, correct the URL, or unset it to use a local one."
            )
    return urls


def _port_problem(variable: str, url: str) -> str | None:
    """A cluster serves while any of its nodes does."""
    problems = [_node_problem(variable, node) for node in _nodes(url)]
    return problems[0] if all(problems) else None


def _node_problem(variable: str, url: str) -> str | None:
    try:
        parts = urlsplit(url)
        usual = _SCHEME_PORTS[parts.scheme]
        port = parts.port or (_QDRANT_PORT if variable == "REACH_QDRANT_URL" else usual)
    except (KeyError, ValueError):
        return "its scheme, host or port is not valid"
    if not parts.hostname:
        return "it names no host"
    return None if accepts(port, parts.hostname, timeout_s=5) else "nothing answers there"


def _mongo_problem(url: str) -> str | None:
    from pymongo import MongoClient
    from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

    client: MongoClient[dict[str, Any]]
    try:
        with MongoClient(url, serverSelectionTimeoutMS=5_000) as client:
            client.admin.command("ping")
    except OperationFailure:
        return "it refuses that user name and password"
    except ConnectionFailure:
        return "nothing answers there"
    except (PyMongoError, ValueError):
        return "that is not a valid MongoDB URL"
    return None
