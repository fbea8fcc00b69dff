"""Settings of learning and memory: `REACH_*` variables, then `$REACH_HOME/broker.env`."""

from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings

from reach_broker.settings import ENV_FILE, Settings


class MemorySettings(BaseSettings):
    model_config = Settings.model_config

    learning: bool = True
    """Whether Discover learns at all. `reach learning off` does the same without a restart."""
    keep_learned_days: float = Field(90, gt=0)
    """How long a learned query is kept after it was last confirmed."""
    keep_session_hours: float = Field(24, gt=0)
    """How long a session's turn is kept."""
    keep_usage_weeks: int = Field(8, ge=2)
    """How many weeks of call statistics are kept, for hints and digests."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of "Monday mornings", and of the start of a week."""
    require_wording: bool = False
    """Refuse a capability that lacks a "when to use" sentence, two examples and a counter-example."""
    eval_every_hours: float = Field(24, gt=0)
    """How often stored evaluation sets are run."""
    suggest_every_hours: float = Field(24, gt=0)
    """How often better wording is drafted from missed queries."""
    llm_url: str | None = None
    """An OpenAI-compatible API, such as `http://localhost:11434/v1`, for triggers, drafts and summaries."""
    llm_model: str = "default"
    """The model to ask for at that API."""
    llm_api_key: SecretStr | None = None
    """The bearer token for that API."""

    @classmethod
    def load(cls, home: Path) -> "MemorySettings":
        return cls(_env_file=home / ENV_FILE)
