"""What `reach erase` calls, in the control pool."""

from reach_broker.memory.lessons import LessonStore
from reach_broker.memory.wording import NOTHING_ACCEPTED
from reach_workers.discovery.routes import LESSONS, WORDING
from reach_workers.following import announce_and_wait
from reach_workers.pool import Pool


async def erase_subject(pool: Pool, subject: str) -> dict[str, int]:
    """A lesson's vectors are in its document and in running workers' memory, and nowhere else."""
    pool.broadcast("forget", subject=subject)
    concerned = {"$or": [{"subject": subject}, {"user": subject}]}
    removed = await LessonStore(pool.database).remove(concerned)
    if removed:
        await announce_and_wait(pool, LESSONS, None)
    wording = pool.database[WORDING]
    if paths := await wording.distinct("_id", concerned):
        await wording.update_many({"_id": {"$in": paths}}, {"$set": NOTHING_ACCEPTED})
        await announce_and_wait(pool, WORDING, paths)
    return {LESSONS: removed, WORDING: len(paths)}
