"""All that a bridge needs to turn a call's parameters into an HTTP request."""

from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel

Location = Literal["path", "query", "header", "cookie"]
Style = Literal[
    "simple",
    "label",
    "matrix",
    "form",
    "spaceDelimited",
    "pipeDelimited",
    "tabDelimited",
    "deepObject",
    "json",
]
BodyKind = Literal["json", "form", "multipart", "text", "binary"]
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")


class Encoding(BaseModel):
    style: Style = "form"
    explode: bool = True


class Parameter(Encoding):
    key: str
    """Its name in the call."""
    name: str
    """Its name in the request."""
    location: Location


class BodyField(Encoding):
    is_file: bool = False
    content_type: str | None = None


class Body(BaseModel):
    media_type: str
    kind: BodyKind
    required: bool = False
    key: str | None = None
    """The parameter that holds the whole body. Without one, the body is made of `keys`."""
    keys: list[str] = []
    fields: dict[str, BodyField] = {}
    """The form fields that are not encoded the usual way."""
    other_names: list[str] = []
    """The fields that a form declares, beyond `keys`."""


class Binding(BaseModel):
    kind: Literal["openapi"] = "openapi"
    method: str
    path: str
    parameters: list[Parameter] = []
    body: Body | None = None
    accept: str | None = None
    server: str | None = None
    """The operation's own base URL, where it differs from the document's."""
    omitted: list[str] = []
    """The names that the operation declares and the import leaves out."""

    def sends_any(self, names: Collection[str]) -> bool:
        """Whether a caller gives a value for one of these, other than in the path."""
        in_body = self.body.keys if self.body else []
        return any(name in names for name in in_body) or any(
            is_among(each.location, each.name, names) for each in self.parameters if each.location != "path"
        )


def is_among(location: str, name: str, names: Collection[str]) -> bool:
    return name.lower() in map(str.lower, names) if location == "header" else name in names
