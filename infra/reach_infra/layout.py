"""Where each of a stack's files lives under `REACH_HOME`."""

from dataclasses import dataclass
from pathlib import Path

from reach_broker.settings import ENV_FILE


@dataclass(frozen=True)
class Layout:
    home: Path

    @property
    def profile(self) -> Path:
        return self.home / "stack.json"

    @property
    def broker_env(self) -> Path:
        return self.home / ENV_FILE

    @property
    def metrics_targets(self) -> Path:
        return self.home / "metrics-targets.json"

    @property
    def run(self) -> Path:
        return self.home / "run"

    @property
    def lock(self) -> Path:
        return self.run / "lock"

    @property
    def status(self) -> Path:
        return self.run / "status.json"

    def data(self, server: str) -> Path:
        return self.home / server

    def log(self, name: str) -> Path:
        return self.home / "logs" / f"{name}.log"

    def ready_file(self, name: str) -> Path:
        return self.run / f"{name}.ready"

    def hold_file(self, name: str) -> Path:
        return self.run / f"{name}.hold"

    def create(self) -> None:
        for folder in (self.home, self.run, self.home / "logs"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.home.chmod(0o700)
