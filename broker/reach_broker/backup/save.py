"""Writing a backup, while the broker runs."""

from collections import Counter

import bson

from reach_broker.backup.archive import ArchiveWriter
from reach_broker.backup.logins import Logins
from reach_broker.directory.log import Directory
from reach_broker.mongo import FORMAT_VERSION, Database
from reach_broker.settings import Settings
from reach_contracts import ids, limits

BLOCK_BYTES = 4 * limits.MIB
LIVE_ONLY = {"heartbeats"}
"""It describes processes, and means nothing without them."""


async def save(
    database: Database, logins: Logins, settings: Settings, archive: ArchiveWriter
) -> Counter[str]:
    """Returns the number of documents by collection."""
    archive.add({"at": ids.now_ms(), "format": FORMAT_VERSION, "secret": settings.secret.get_secret_value()})
    counts: Counter[str] = Counter()
    # The directory goes last, so that it has every capability and identity that the rest names.
    for name in sorted(
        set(await database.collection_names()) - LIVE_ONLY, key=lambda n: (n == "directory", n)
    ):
        block = bytearray()
        async for document in database[name].find().sort("_id"):
            block += bson.encode(document)
            counts[name] += 1
            if len(block) >= BLOCK_BYTES:
                archive.add({"collection": name, "documents": bytes(block)})
                block.clear()
        if block:
            archive.add({"collection": name, "documents": bytes(block)})
    directory = Directory(database)
    await directory.refresh()
    archive.add({"logins": await logins.read(directory.view.identities)})
    archive.finish()
    return counts
