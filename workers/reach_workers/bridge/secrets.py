"""Where a bridge finds the secrets that sources name."""

import os
from pathlib import Path

from pydantic_settings import BaseSettings

from agent_reach import ToolError
from reach_broker.importers.auth import check_secret_name
from reach_broker.settings import Settings


class BridgeSettings(BaseSettings):
    model_config = Settings.model_config

    bridge_secrets: Path | None = None
    """A folder with one file for each secret that sources name. The default is `secrets` in REACH_HOME."""

    def secrets_folder(self, home: Path) -> Path:
        return self.bridge_secrets or home / "secrets"


class Secrets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, reference: str) -> str:
        """A file wins over a variable. It is read at each use, so a new value needs no restart."""
        name = check_secret_name(reference.removeprefix("env:"))
        try:
            value = (self._folder / name).read_text(encoding="utf-8-sig").strip()
        except FileNotFoundError:
            value = os.environ.get(name, "").strip()
        except (OSError, ValueError):
            raise ToolError(f"The bridge cannot read the file of the secret {name} as text.") from None
        if not value or not value.isprintable():
            fault = "is not one line of text" if value else "is not set"
            raise ToolError(
                f"The secret {name} {fault}. An operator can set it: `reach bridge secret {name}`."
            )
        return value
