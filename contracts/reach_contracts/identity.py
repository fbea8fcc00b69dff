"""Who may do what."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from reach_contracts.capability import JsonSchema
from reach_contracts.policies import RateLimit
from reach_contracts.wire import Model, StrictModel

Glob = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^\S+$")]
Role = Literal["agent", "operator", "gateway", "dev"]


class Grant(StrictModel):
    """Leave to call what `glob` covers. Where several grants cover a call, the terms of all apply."""

    glob: Glob
    params: JsonSchema | None = None
    """The parameters must also match this schema."""
    approval: bool | JsonSchema = False
    """Whether a person must approve: always, or when the parameters match this schema."""
    from_user: dict[str, str] = {}
    """Parameters that the broker fills from claims of the end user's token, and hides from the caller."""

    @model_validator(mode="before")
    @classmethod
    def _from_glob(cls, value: Any) -> Any:
        return {"glob": value} if isinstance(value, str) else value


class Rights(StrictModel):
    allow: list[Grant] = []
    provide: list[Glob] = []
    approve: list[Glob] = []
    rate_limit: RateLimit | None = None
    hosts: list[Glob] = []
    """Endpoint hosts that this identity may register."""
    secrets: list[Glob] = []
    """Secret names that its registrations may refer to."""
    oidc_subjects: list[str] = []
    """Subjects of OIDC service tokens that stand for this identity at the gateway."""


class Identity(Model):
    name: str
    role: Role = "agent"
    rights: Rights = Rights()
    token_hash: str | None = None
    created_at: int
