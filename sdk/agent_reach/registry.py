"""A synchronous client of the gateway's registration listener."""

import os
from pathlib import Path
from typing import Any

from agent_reach.http_session import HttpSession
from reach_contracts import limits
from reach_contracts.answers import ReachError, Refusal, Result
from reach_contracts.control import Registered
from reach_contracts.wire import measure

REGISTER_SECONDS = 300


class Outcome(Registered):
    source: str | None = None
    """The name under which a bridge serves it, if it has an endpoint."""
    warnings: list[str] = []


class RegistryClient(HttpSession):
    """`url` is either of the gateway's listeners. `token` defaults to $REACH_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__(url, token)

    def register(
        self, file: str | os.PathLike[str] | None = None, /, *, domain: str | None = None, **capability: Any
    ) -> Outcome:
        """Register an agent.yaml or a catalog, or one capability given by keyword.

        The keywords are `name`, `version`, `description`, `parameters` (a JSON Schema, or its short form),
        `output_schema`, `auth`, `timeout_hint_ms` and a capability's other options.
        Raises `ReachError` if nothing was registered.
        """
        if (file is None) == (not capability):
            raise TypeError("Give either a file, or one capability's name, domain and parameters.")
        if file is None:
            path, body = "/register/capability", measure(capability, "The capability", limits.ENVELOPE_BYTES)
        else:
            path, body = "/register", Path(file).read_bytes()
        query = {"domain": domain} if domain else {}
        answer = self._post(path, body, REGISTER_SECONDS, **query)
        if elsewhere := answer.get("registration_url"):
            self.url = elsewhere
            answer = self._post(path, body, REGISTER_SECONDS, **query)
        if "error" in answer:
            # The calls listener refuses in JSON-RPC's shape.
            raise ReachError(
                Result.model_validate(answer["error"]["data"] if "jsonrpc" in answer else answer)
            )
        outcome = Outcome.model_validate(answer)
        if outcome.skipped and not outcome.registered:
            first = outcome.skipped[0]
            raise Refusal(first.status, f"{first.name}: {first.reason}")
        return outcome
