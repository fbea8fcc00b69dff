"""Parameters of the control methods that owners and operators use."""

from pydantic import Field, field_validator

from reach_contracts import ids
from reach_contracts.capability import Lifecycle
from reach_contracts.control import TaskRef
from reach_contracts.identity import Glob, Rights
from reach_contracts.requests import Key
from reach_contracts.wire import Model, StrictModel


class IdentityRef(StrictModel):
    name: str

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not ids.IDENTITY.fullmatch(name):
            raise ValueError(
                "a name is 1 to 64 ASCII letters, digits, dots, dashes or underscores, not reach.*"
            )
        return name


class IdentityRights(IdentityRef):
    rights: Rights = Rights()


class Credentials(Model):
    """Shown once. The broker keeps only hashes."""

    name: str
    url: str
    token: str
    gateway: str | None


class CapabilityRef(StrictModel):
    capability: str = Field(max_length=300)


class SetState(CapabilityRef):
    state: Lifecycle


class Pause(StrictModel):
    glob: Glob


class Resolve(TaskRef):
    ran: bool


class Page(StrictModel):
    limit: int = Field(default=100, ge=1, le=1_000)


class AlertQuery(Page):
    open: bool = True


class LetterRef(StrictModel):
    id: Key
