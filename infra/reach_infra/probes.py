"""Ways to tell that a process is serving. Each returns quickly, and is asked again until it says yes."""

import base64
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from reach_infra.ports import LOOPBACK, accepts

_AUTHENTICATION_FAILED = 18


class FileProbe(BaseModel):
    kind: Literal["file"] = "file"
    path: Path

    def passes(self) -> bool:
        return self.path.exists()


class PortProbe(BaseModel):
    kind: Literal["port"] = "port"
    port: int

    def passes(self) -> bool:
        return accepts(self.port)


class RabbitProbe(BaseModel):
    """AMQP is listening, the broker's user can log in, and the node says that it has booted."""

    kind: Literal["rabbitmq"] = "rabbitmq"
    amqp_port: int
    management_port: int
    user: str
    password: str

    def passes(self) -> bool:
        if not accepts(self.amqp_port):
            return False
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        connection = HTTPConnection(LOOPBACK, self.management_port, timeout=2)
        try:
            connection.request(
                "GET", "/api/health/checks/is-in-service", headers={"Authorization": f"Basic {login}"}
            )
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()


class MongoProbe(BaseModel):
    """The broker's user can log in. On a new server, this creates that user."""

    kind: Literal["mongodb"] = "mongodb"
    port: int
    user: str
    password: str

    def passes(self) -> bool:
        if not accepts(self.port):
            return False
        from pymongo.errors import OperationFailure, PyMongoError

        try:
            try:
                self._run({"ping": 1}, username=self.user, password=self.password)
            except OperationFailure as refusal:
                if refusal.code != _AUTHENTICATION_FAILED:
                    raise
                # MongoDB lets a loopback client create the first user, and no other.
                user = {"createUser": self.user, "pwd": self.password, "roles": ["root"]}
                self._run({**user, "writeConcern": {"w": 1, "j": True}})
        except PyMongoError:
            return False
        return True

    def _run(self, command: dict[str, Any], **login: Any) -> None:
        from pymongo import MongoClient

        client: MongoClient[dict[str, Any]]
        with MongoClient(LOOPBACK, self.port, directConnection=True, timeoutMS=2_000, **login) as client:
            client.admin.command(command)


Probe = FileProbe | PortProbe | RabbitProbe | MongoProbe
