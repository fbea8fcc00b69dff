"""What a stack keeps from one start to the next, and the `broker.env` that is made from it."""

import secrets
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from agent_reach.home import write_private
from reach_infra.errors import StackError


def _password() -> str:
    return secrets.token_hex(24)


class Profile(BaseModel):
    secret: str = Field(default_factory=_password, repr=False)
    rabbitmq_password: str = Field(default_factory=_password, repr=False)
    mongodb_password: str = Field(default_factory=_password, repr=False)
    erlang_cookie: str = Field(default_factory=_password, repr=False)
    ports: dict[str, int] = {}
    servers: dict[str, tuple[Path, ...]] = {}
    """The programs that wrote the data. Another version, newly on PATH, may be unable to read it."""

    @classmethod
    def load(cls, path: Path) -> "Profile":
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise StackError(
                f"{path} is damaged, and it holds the servers' passwords. Restore it from a backup, "
                "or set REACH_HOME to a new folder to start afresh."
            ) from None

    def save(self, path: Path) -> None:
        write_private(path, self.model_dump_json(indent=2))


def write_env(path: Path, values: Mapping[str, str | None]) -> None:
    """Set these variables (`None` removes one) and keep every other line, which is the user's."""
    old = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    kept = [line for line in old if line.partition("=")[0].strip() not in values]
    ours = [f"{name}={_quoted(value)}" for name, value in values.items() if value is not None]
    write_private(path, "\n".join([*ours, *kept, ""]))


def _quoted(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
