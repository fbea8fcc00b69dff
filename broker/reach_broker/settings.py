"""Settings of the broker's own processes: `REACH_*` variables, then `$REACH_HOME/broker.env`."""

import hmac
import os
from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent_reach.home import reach_home

ENV_FILE = "broker.env"


def default_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("REACH_CACHE") or f"{base}/agent-reach").expanduser()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="REACH_", extra="ignore", env_ignore_empty=True, use_attribute_docstrings=True
    )

    home: Path = Field(default_factory=reach_home)
    """State of this installation."""
    cache: Path = Field(default_factory=default_cache)
    """Downloaded servers and models, shared by all of a user's stacks."""
    amqp_url: str = Field(repr=False)
    """RabbitMQ, as a user with the `administrator` tag and full rights on the virtual host."""
    public_amqp_url: str | None = None
    """RabbitMQ's address as agents see it, if that differs. It goes into the URLs that identities get."""
    management_url: str
    """RabbitMQ's management API, reached as the user in `amqp_url`."""
    mongo_url: str = Field(repr=False)
    """MongoDB."""
    mongo_database: str = "reach"
    """The database that holds everything stored."""
    qdrant_url: str | None = None
    """A Qdrant server. Without one, Qdrant runs embedded in each discovery worker."""
    secret: SecretStr = Field(min_length=32)
    """The root of the audit's hash key, the token signing key and the built-in identities' passwords."""
    dev_identity: bool = False
    """Whether the `dev` identity exists. The local stack turns this on."""
    ready_file: Path | None = None
    """A file that the process creates once it is serving."""
    gateway_url: str | None = None
    """Where agents reach the HTTP gateway."""
    queue_type: str = Field("classic", pattern="^(classic|quorum)$")
    """The type of stage and work queues. Use `quorum` on a RabbitMQ cluster."""
    log_level: str = "info"
    """The lowest level that is logged."""

    lease_ms: int = Field(15_000, ge=1_000)
    """How long a running task or a provider may go without a heartbeat."""
    max_in_flight: int = Field(2_000, ge=1)
    """Awaited calls that one identity may have open in one execution worker."""
    max_backlog: int = Field(200_000, ge=1)
    """Unfinished tasks that one identity may have."""
    max_queue_length: int = Field(50_000, ge=1)
    """Messages that a stage or work queue holds before it refuses more."""
    keep_results_days: float = 7
    """How long results, idempotency keys and dead letters are kept after settling."""
    keep_audit_days: float = 90
    """How long audit records and alerts are kept."""

    oidc_issuer: str | None = None
    """The issuer of end users' tokens."""
    oidc_audience: str | None = None
    """The audience that an end user's token must name."""
    oidc_jwks_url: str | None = None
    """Where the issuer publishes its keys."""

    @classmethod
    def load(cls, home: Path | None = None) -> Self:
        home = home or reach_home()
        return cls(_env_file=home / ENV_FILE, home=home)

    def key_for(self, purpose: str) -> bytes:
        """32 bytes derived from the secret, unrelated to those of any other purpose."""
        return hmac.digest(self.secret.get_secret_value().encode(), purpose.encode(), "sha256")
