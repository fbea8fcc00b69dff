"""Install servers from conda-forge into the user's cache.

A conda prefix cannot be moved once it is written. So it is built in place, under a lock, and counts as
installed only once its marker exists; whatever an interrupted install left is thrown away.
"""

import asyncio
import platform
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from reach_infra.errors import StackError

CHANNEL = "conda-forge"
PLATFORMS = {
    ("Linux", "x86_64"): "linux-64",
    ("Linux", "aarch64"): "linux-aarch64",
    ("Darwin", "x86_64"): "osx-64",
    ("Darwin", "arm64"): "osx-arm64",
}


@dataclass(frozen=True)
class Package:
    title: str
    folder: str
    spec: str
    variables: str
    """What to set in order to use an existing server instead."""
    unused: tuple[str, ...] = ()
    """Large files that the stack never runs."""

    @property
    def alternative(self) -> str:
        return f"put {self.title} on PATH, or set {self.variables} to use a server that runs elsewhere"


def install(package: Package, cache: Path) -> Path:
    """The prefix that holds the package, downloaded first if need be."""
    prefix = cache / "servers" / f"{package.folder}-{_subdir(package)}"
    marker = prefix / ".installed"
    if marker.exists():
        return prefix
    prefix.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(prefix.with_name(f"{prefix.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another process that is installing {package.title}", file=sys.stderr)
        lock.acquire()
    try:
        if not marker.exists():
            _build(package, prefix)
            marker.touch()
    finally:
        lock.release()
    return prefix


def _subdir(package: Package) -> str:
    system, machine = platform.system(), platform.machine()
    subdir = PLATFORMS.get((system, machine))
    if subdir is None:
        raise StackError(
            f"{package.title} cannot be installed on {system} {machine}, only on Linux and macOS with "
            f"x86-64 or ARM64. Instead, {package.alternative}."
        )
    return subdir


def _build(package: Package, prefix: Path) -> None:
    # Finished downloads outlive a failure, so that the next try fetches only the rest.
    downloads = prefix.with_name(f"{prefix.name}.downloads")
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        _run_download(package, prefix, downloads)
    except Exception as error:  # rattler's exceptions share no base class.
        raise StackError(
            f"Could not install {package.title} from {CHANNEL}: {error}\n"
            f"Check the network and the free space in {prefix.parent}, and try again. "
            f"Or {package.alternative}."
        ) from error
    _remove(prefix, package.unused)
    shutil.rmtree(downloads, ignore_errors=True)


def _run_download(package: Package, prefix: Path, downloads: Path) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # `Stack.up` may be called from async code, where this thread cannot start a second loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_run_download, package, prefix, downloads).result()
    return asyncio.run(_download(package, prefix, downloads))


async def _download(package: Package, prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        [CHANNEL],
        [package.spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {package.title} from {CHANNEL} ({megabytes:.0f} MB, once)", file=sys.stderr)
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False, show_progress=True
    )


def _remove(prefix: Path, files: Sequence[str]) -> None:
    for file in files:
        (prefix / file).unlink(missing_ok=True)
