"""Identities' RabbitMQ passwords. Only RabbitMQ has them, and only as hashes."""

from collections.abc import Container

from reach_broker.management import Management
from reach_broker.mongo import Document
from reach_contracts import routes


class Logins(Management):
    async def read(self, identities: Container[str]) -> list[Document]:
        kept = ("name", "password_hash", "hashing_algorithm")
        users = await self._request("GET", "users")
        return [{field: user[field] for field in kept} for user in users if user["name"] in identities]

    async def foreign(self) -> set[str]:
        """Users that the broker cannot have made, since it gives no tags."""
        return {user["name"] for user in await self._request("GET", "users") if user["tags"]}

    async def put(self, login: Document) -> None:
        name = login["name"]
        await self._request("PUT", f"users/{name}", login | {"tags": []})
        await self._request("PUT", f"permissions/{self._vhost}/{name}", routes.permissions(name))
