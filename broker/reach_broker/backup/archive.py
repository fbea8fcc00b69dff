"""The backup file: a signature, a salt, then blocks of BSON, each compressed and sealed with AES-GCM.

The key comes from the passphrase by scrypt. A block's number is its nonce, and an empty block ends the
file, so a block that was changed, moved or cut off is always noticed.
"""

import hashlib
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import IO

import bson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from reach_broker.mongo import Document
from reach_contracts import limits

SIGNATURE = b"agent-reach backup 1\n"
SHORTEST_PASSPHRASE = 12
_SALT_BYTES = 16
_LARGEST_BLOCK = 64 * limits.MIB


class BackupError(Exception):
    """Its message names the cause and the fix."""


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.scrypt(passphrase.encode(), salt=salt, n=2**17, r=8, p=1, maxmem=2**28, dklen=32))


class ArchiveWriter:
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        if len(passphrase) < SHORTEST_PASSPHRASE:
            raise BackupError(f"The passphrase is too short. Use {SHORTEST_PASSPHRASE} characters or more.")
        salt = os.urandom(_SALT_BYTES)
        self._file, self._cipher, self._numbers = file, _cipher(passphrase, salt), itertools.count()
        file.write(SIGNATURE + salt)

    def add(self, block: Document) -> None:
        packed = zlib.compress(bson.encode(block), 1)
        sealed = self._cipher.encrypt(next(self._numbers).to_bytes(12), packed, None)
        self._file.write(len(sealed).to_bytes(4) + sealed)

    def finish(self) -> None:
        self.add({})


class ArchiveReader:
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        if file.read(len(SIGNATURE)) != SIGNATURE:
            raise BackupError("This file was not written by `reach backup`, or by a newer release of it.")
        self._file, self._cipher = file, _cipher(passphrase, file.read(_SALT_BYTES))

    def blocks(self) -> Iterator[Document]:
        """From the start, each time."""
        self._file.seek(len(SIGNATURE) + _SALT_BYTES)
        for number in itertools.count():
            sealed = self._file.read(min(int.from_bytes(self._file.read(4)), _LARGEST_BLOCK))
            try:
                block = bson.decode(zlib.decompress(self._cipher.decrypt(number.to_bytes(12), sealed, None)))
            except InvalidTag:
                why = "The backup is damaged or cut short" if number else "The passphrase is wrong"
                raise BackupError(f"{why}. Nothing can be restored without both intact.") from None
            if not block:
                return
            yield block
