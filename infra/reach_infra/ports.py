"""Choose loopback ports that no other program, and no other stack, is using."""

import fcntl
import random
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from reach_infra.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the ephemeral range, so that no outgoing connection takes the port while its server restarts.
SPARE_PORTS = range(20_000, 32_000)


def accepts(port: int, host: str = LOOPBACK, timeout_s: float = 0.5) -> bool:
    try:
        socket.create_connection((host, port), timeout_s).close()
    except OSError:
        return False
    return True


def _is_free(port: int) -> bool:
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


class PortClaims:
    """A file lock for each chosen port.

    A port looks free until its server binds it, and again during each restart. The supervisor inherits
    the locks, so other stacks keep off its ports for exactly as long as it lives.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._locks: list[IO[bytes]] = []

    def claim(self, preferred: Iterable[int | None]) -> int:
        for port in (*preferred, *random.sample(SPARE_PORTS, 200)):
            if port is not None and _is_free(port) and self._lock(port):
                return port
        raise StackError(
            f"No free port was found on {LOOPBACK} from {SPARE_PORTS.start} to {SPARE_PORTS.stop}. "
            "Check that the loopback interface is up and that this user may listen on it."
        )

    def descriptors(self) -> list[int]:
        return [lock.fileno() for lock in self._locks]

    def close(self) -> None:
        for lock in self._locks:
            lock.close()

    def _lock(self, port: int) -> bool:
        lock = (self._folder / str(port)).open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return False
        self._locks.append(lock)
        return True
