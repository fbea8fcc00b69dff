"""All that a bridge needs to turn a call's parameters into an HTTP request."""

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


class Binding(BaseModel):
    kind: Literal["openapi"] = "openapi"
    method: str
    path: str
    parameters: list[Parameter] = []
    body: Body | None = None
    accept: str | None = None
    server: str | None = None
    """The operation's own base URL, where it differs from the document's."""
