"""Bearer tokens, and the credentials of the built-in identities, which every broker process can work out."""

import hashlib
import secrets

from reach_broker.settings import Settings

TOKEN_PREFIX = "reach_"


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_hex(32)


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def built_in_token(settings: Settings, name: str) -> str:
    return TOKEN_PREFIX + settings.key_for(f"token of {name}").hex()


def built_in_password(settings: Settings, name: str) -> str:
    return settings.key_for(f"password of {name}").hex()[:40]
