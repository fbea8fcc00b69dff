"""Keeps web pages out: by a name rebound to this machine, or by a request from another origin."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from reach_contracts.answers import Refusal
from reach_contracts.status import Status
from reach_gateway.settings import GatewaySettings


class Hosts:
    def __init__(self, settings: GatewaySettings) -> None:
        public = [urlsplit(url.lower()) for url in (settings.gateway_url, settings.dashboard_url) if url]
        listed = (_name_in(host.strip()) for host in settings.gateway_allowed_hosts.split(","))
        self._names = {"localhost", *listed, *(url.hostname for url in public)} - {None}
        self._origins = {f"{url.scheme}://{url.netloc}" for url in public}
        self._is_ours = lru_cache(maxsize=256)(self._decide)

    def check(self, host: str, origin: str | None) -> None:
        if not self._is_ours(host):
            raise Refusal(
                Status.DENIED,
                "The Host header is not a name of this gateway. Add it to REACH_GATEWAY_ALLOWED_HOSTS.",
            )
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            raise Refusal(Status.DENIED, "Web pages of another origin may not use the gateway.")

    def _decide(self, host: str) -> bool:
        name = _name_in(host)
        try:
            # Only a name can be rebound.
            return name in self._names or bool(ipaddress.ip_address(name or ""))
        except ValueError:
            return False


def _name_in(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
