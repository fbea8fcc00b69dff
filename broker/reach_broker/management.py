"""RabbitMQ's management API: users, their permissions and connections, policies and queue statistics."""

import ssl
from typing import Any
from urllib.parse import quote

import httpx
from yarl import URL

from agent_reach.link.amqp import node_urls
from reach_broker import topology
from reach_broker.settings import Settings
from reach_contracts import routes


class Management:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._nodes = node_urls(settings.amqp_url)
        self._bases = [base.strip().rstrip("/") for base in settings.management_url.split(",")]
        first = self._nodes[0]
        self._vhost = quote(first.path[1:] or "/", safe="")
        self._http = httpx.AsyncClient(
            auth=(first.user or "", first.password or ""),
            timeout=15,
            trust_env=False,
            verify=ssl.create_default_context(),
        )

    def url_for(self, identity: str, password: str, *, public: bool = False) -> str:
        address = self._settings.public_amqp_url if public else None
        nodes: list[URL] = node_urls(address) if address else self._nodes
        return ",".join(str(node.with_user(identity).with_password(password)) for node in nodes)

    async def set_policies(self) -> None:
        for name, policy in topology.policies(self._settings).items():
            await self._request("PUT", f"policies/{self._vhost}/{name}", policy)

    async def user_exists(self, identity: str) -> bool:
        return await self._request("GET", f"users/{identity}") is not None

    async def put_user(self, identity: str, password: str) -> None:
        await self._request("PUT", f"users/{identity}", {"password": password, "tags": []})
        await self._request("PUT", f"permissions/{self._vhost}/{identity}", routes.permissions(identity))

    async def delete_user(self, identity: str) -> None:
        """Also closes the user's connections."""
        await self._request("DELETE", f"users/{identity}")

    async def close_connections(self, identity: str) -> None:
        await self._request("DELETE", f"connections/username/{identity}")

    async def delete_queue(self, name: str) -> None:
        await self._request("DELETE", f"queues/{self._vhost}/{quote(name, safe='')}")

    async def queues(self) -> list[dict[str, Any]]:
        """Every queue, with statistics that are up to five seconds old."""
        found: list[dict[str, Any]] = await self._request("GET", f"queues/{self._vhost}")
        return found

    async def _request(self, method: str, path: str, body: object = None) -> Any:
        """The decoded answer, or None where a read or a delete finds nothing."""
        for tries_left in reversed(range(len(self._bases))):
            try:
                response = await self._http.request(method, f"{self._bases[0]}/api/{path}", json=body)
                break
            except httpx.TransportError:
                self._bases.append(self._bases.pop(0))
                if not tries_left:
                    raise
        if response.status_code == httpx.codes.NOT_FOUND and method != "PUT":
            return None
        return response.raise_for_status().json() if response.content or response.is_error else None

    async def close(self) -> None:
        await self._http.aclose()
