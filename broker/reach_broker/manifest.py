"""The file that `reach apply` reads: identities with their rights, and sources. It holds no secret."""

from collections import Counter
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ValidationError, field_validator, model_validator
from yarl import URL

from reach_broker import access
from reach_broker.importers.documents import DocumentError, load_document
from reach_broker.importers.tools import explain
from reach_broker.schemas import SchemaError
from reach_broker.sources.model import IDENTITY_PREFIX, ImportOptions
from reach_contracts.identity import Rights, Role
from reach_contracts.masking import is_secret_name
from reach_contracts.operations import IdentityRef
from reach_contracts.wire import StrictModel

_BUILT_IN = set(get_args(Role)) - {"agent"}


def _without_blanks(fields: Any) -> Any:
    """In YAML, a key with nothing under it is null."""
    if isinstance(fields, dict):
        return {name: value for name, value in fields.items() if value is not None}
    return {} if fields is None else fields


def _with_sound_schemas(rights: Rights) -> Rights:
    for grant in rights.allow:
        for schema in (grant.params, grant.approval):
            try:
                if isinstance(schema, dict):
                    access.compiled(schema)
            except SchemaError as error:
                raise ValueError(f"the grant for {grant.glob} has a bad schema: {error}") from None
    return rights


def _own_name(name: str) -> str:
    if name in _BUILT_IN or name.startswith(IDENTITY_PREFIX):
        raise ValueError("the broker manages this identity; choose another name")
    try:
        return IdentityRef(name=name).name
    except ValidationError as error:
        raise ValueError(explain(error)) from None


class ListedSource(ImportOptions):
    file: str | None = None
    """A catalog or an agent file."""
    openapi: str | None = None
    mcp: str | None = None
    domain: str | None = None
    name: str | None = None

    @property
    def place(self) -> str:
        return self.file or self.openapi or self.mcp or ""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include=self.model_fields_set & ImportOptions.model_fields.keys())

    @field_validator("openapi", "mcp", "base_url")
    @classmethod
    def _refuse_secrets(cls, place: str | None) -> str | None:
        url = URL(place if place and "://" in place else "")
        if url.user or url.password or any(name == "key" or is_secret_name(name) for name in url.query):
            raise ValueError("this URL holds a credential; put it under auth, as env:NAME")
        return place

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(map(bool, (self.file, self.openapi, self.mcp))) != 1:
            raise ValueError("give exactly one of file, openapi and mcp")
        if self.file and (self.options or self.name):
            raise ValueError("a file takes only a domain; its other options go inside it")
        if not self.file and not self.domain:
            raise ValueError("give the domain that its tools join")
        return self


class Manifest(StrictModel):
    identities: dict[
        Annotated[str, AfterValidator(_own_name)],
        Annotated[Rights, BeforeValidator(_without_blanks), AfterValidator(_with_sound_schemas)],
    ] = {}
    sources: list[Annotated[ListedSource, BeforeValidator(_without_blanks)]] = []

    @field_validator("sources")
    @classmethod
    def _refuse_twins(cls, sources: list[ListedSource]) -> list[ListedSource]:
        counts = Counter((each.domain, each.name or each.domain) for each in sources if not each.file)
        if twins := [domain for (domain, _), count in counts.items() if count > 1]:
            raise ValueError(f"two sources of {twins[0]} would replace each other; give each its own name")
        return sources


def read_manifest(data: bytes) -> Manifest:
    document = load_document(data)
    if not isinstance(document, dict):
        raise DocumentError("the file's top level has the keys `identities` and `sources`")
    try:
        return Manifest.model_validate(_without_blanks(document))
    except ValidationError as error:
        raise DocumentError(explain(error)) from None
