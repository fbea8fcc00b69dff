"""Test modules run as processes of their own, so that they can be killed."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


@contextlib.asynccontextmanager
async def python(module, *arguments, errors=os.devnull, **env):
    """Runs `python -m module` until the block ends. Its stderr is added to the file `errors`."""
    with open(errors, "ab") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", module, *map(str, arguments)),
            cwd=ROOT,
            env=os.environ | env,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
