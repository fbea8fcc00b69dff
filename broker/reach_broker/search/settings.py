"""Settings of the search engine: `REACH_*` variables, then `$REACH_HOME/broker.env`."""

from pathlib import Path

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent_reach.home import reach_home
from reach_broker.settings import ENV_FILE


class SearchSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="REACH_", extra="ignore", env_ignore_empty=True, use_attribute_docstrings=True
    )

    embedding_model: str = "ibm-granite/granite-embedding-107m-multilingual"
    """The sentence-transformers model that reads every query: a hub name or a local folder."""
    english_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A second model, asked when an English query has no clear winner. `none` turns it off."""
    qdrant_api_key: SecretStr | None = None
    """The API key of the server in `REACH_QDRANT_URL`."""
    qdrant_prefix: str = "reach"
    """Starts the names of collections. Installations that share a Qdrant server each need their own."""

    @classmethod
    def load(cls, home: Path | None = None) -> "SearchSettings":
        return cls(_env_file=(home or reach_home()) / ENV_FILE)

    @property
    def models(self) -> list[str]:
        if self.english_model.lower() == "none":
            return [self.embedding_model]
        return [self.embedding_model, self.english_model]
