"""What a registrant's rights let a source do. Checked when it is stored, and for as long as it runs."""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from reach_broker import access
from reach_broker.directory.view import View
from reach_broker.policy.guards import is_on_host
from reach_broker.sources.model import Bindings, Source, StoredSource
from reach_contracts.identity import Identity


def objection(registrant: Identity, source: Source) -> str | None:
    """Why this identity may not have this source, with the fix. None if it may."""
    if registrant.role == "operator":
        return None
    if source.kind == "local":
        return "Only an operator may bridge the MCP servers of a file."
    name, rights = registrant.name, registrant.rights
    fix = f"An operator can allow it: `reach agent grant {name}"
    for url in source.urls:
        if not is_on_host(url, rights.hosts):
            host = urlsplit(url).netloc
            return f"'{name}' may not register endpoints on {host}. {fix} --host '{host}'`."
    for secret in source.options.auth.secret_names:
        if not any(fnmatchcase(secret, glob) for glob in rights.secrets):
            return f"'{name}' may not use the secret {secret}. {fix} --secret '{secret}'`."
    return None


def may_offer(registrant: Identity, capability_id: str) -> bool:
    return registrant.role == "operator" or access.covered(registrant.rights.provide, capability_id)


def may_manage(identity: Identity, stored: StoredSource) -> bool:
    return identity.role == "operator" or identity.name == stored.registrant


def halt_reason(view: View, stored: StoredSource) -> str | None:
    """Why a stored source must not run now."""
    registrant, name = view.identities.get(stored.registrant), stored.source.identity
    if registrant is None:
        return f"Its registrant '{stored.registrant}' was removed."
    if name not in view.identities:
        return f"Its identity '{name}' was removed. Import it again."
    if reason := objection(registrant, stored.source):
        return reason
    if stored.bindings and not any(may_offer(registrant, each) for each in stored.bindings):
        return f"'{stored.registrant}' may no longer provide its capabilities."
    return None


def servable(view: View, stored: StoredSource) -> Bindings:
    """For a source that may run."""
    registrant = view.identities[stored.registrant]
    return {each: binding for each, binding in stored.bindings.items() if may_offer(registrant, each)}
