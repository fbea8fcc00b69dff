"""What `reach erase` calls, in the control pool."""

from reach_broker.memory.lessons import LessonStore
from reach_workers.discovery.routes import LESSONS
from reach_workers.following import announce_and_wait
from reach_workers.pool import Pool


async def erase_subject(pool: Pool, subject: str) -> dict[str, int]:
    """A lesson's vectors are in its document and in running workers' memory, and nowhere else."""
    pool.broadcast("forget", subject=subject)
    removed = await LessonStore(pool.database).remove({"$or": [{"subject": subject}, {"user": subject}]})
    if removed:
        await announce_and_wait(pool, LESSONS, None)
    return {LESSONS: removed}
