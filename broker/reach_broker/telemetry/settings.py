"""Settings of metrics and spans: `REACH_*` variables, then `$REACH_HOME/broker.env`."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings

from agent_reach.home import reach_home
from reach_broker.settings import ENV_FILE, Settings


class TelemetrySettings(BaseSettings):
    model_config = Settings.model_config

    metrics_port: int | None = Field(None, ge=1, le=65_535)
    """Where a process serves `/metrics`, `/healthz` and `/readyz`. The local stack picks one for each."""
    metrics_host: str = "127.0.0.1"
    """The IPv4 address that they listen on. They ask for no credential."""
    metrics_capabilities: int = Field(500, ge=0)
    """How many capabilities get series of their own. The rest are counted together, as `other`."""
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://\S+$")
    """An OTLP/HTTP receiver, such as `http://localhost:4318`. Without one, no spans are made."""
    otlp_headers: SecretStr | None = None
    """Headers for that receiver, as `name=value,name=value`, with values percent-encoded."""
    otlp_sample: float = Field(1, ge=0, le=1)
    """The share of traces that are sent. A trace is sent whole or not at all."""

    @classmethod
    def load(cls, home: Path | None = None) -> "TelemetrySettings":
        return cls(_env_file=(home or reach_home()) / ENV_FILE)
