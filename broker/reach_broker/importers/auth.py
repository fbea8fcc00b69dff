"""How a bridge signs in to a service. A secret is only ever named here; the bridge looks it up."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from reach_contracts.wire import StrictModel

SECRET_NAME = re.compile(r"[A-Za-z_]\w{0,127}", re.A)
_REFERENCE = re.compile(rf"\$\{{({SECRET_NAME.pattern})\}}|env:({SECRET_NAME.pattern})", re.A)


def check_secret_name(name: str) -> str:
    if not SECRET_NAME.fullmatch(name):
        raise ValueError("a secret's name is letters, digits and underscores, as a variable's is")
    if name.upper().startswith("REACH_"):
        raise ValueError("REACH_* names are the broker's own; give the secret another name")
    return name


def _reference(text: str) -> str:
    if not (match := _REFERENCE.fullmatch(text)):
        raise ValueError("name the secret as env:NAME or ${NAME}, and set NAME where the bridge runs")
    return f"env:{check_secret_name(match[1] or match[2])}"


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x20\x7f\\]", url):
        raise ValueError("a URL looks like http://localhost:8001/invoke")
    if "@" in parts.netloc:
        raise ValueError("a URL must not hold a user or password; put them under auth, by reference")
    return url


SecretReference = Annotated[str, AfterValidator(_reference)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]


class _Auth(StrictModel):
    model_config = ConfigDict(hide_input_in_errors=True, coerce_numbers_to_str=True)

    @property
    def secret_names(self) -> tuple[str, ...]:
        """The variables that this needs, for checking against what the operator allowed."""
        secrets = (getattr(self, field, None) for field in ("token", "key", "password", "client_secret"))
        return tuple(secret.removeprefix("env:") for secret in secrets if secret)


class NoAuth(_Auth):
    type: Literal["none"] = "none"


class BearerAuth(_Auth):
    type: Literal["bearer"]
    token: SecretReference


class ApiKeyAuth(_Auth):
    type: Literal["api_key"]
    key: SecretReference
    name: str = Field(default="X-API-Key", pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    location: Literal["header", "query", "cookie"] = "header"


class BasicAuth(_Auth):
    type: Literal["basic"]
    username: str
    password: SecretReference


class OAuth2Auth(_Auth):
    """The client credentials grant."""

    type: Literal["oauth2"]
    token_url: HttpUrl
    client_id: str
    client_secret: SecretReference
    scopes: tuple[str, ...] = ()


class GatewayTokenAuth(_Auth):
    """The broker's own scoped token, which the service verifies by JWKS."""

    type: Literal["gateway_token"]


def _with_type(auth: Any) -> Any:
    if auth is None or isinstance(auth, str):
        auth = {"type": auth}
    if isinstance(auth, dict):
        kind = str(auth.get("type") or "none").lower().replace("-", "_")
        if kind not in ("none", "bearer", "api_key", "basic", "oauth2", "gateway_token"):
            # Pydantic's own message would quote what was written, which may be a token.
            raise ValueError("type is one of none, bearer, api_key, basic, oauth2 and gateway_token")
        return auth | {"type": kind}
    return auth


Auth = Annotated[
    NoAuth | BearerAuth | ApiKeyAuth | BasicAuth | OAuth2Auth | GatewayTokenAuth,
    Field(discriminator="type"),
    BeforeValidator(_with_type),
]
