"""`reach backup` and `reach restore`. They speak to the servers, so they take the broker's own settings."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli.connect import run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_json, print_table, when

if TYPE_CHECKING:
    from reach_broker.backup.archive import ArchiveWriter
    from reach_broker.backup.logins import Logins
    from reach_broker.backup.restore import Contents
    from reach_broker.mongo import Database
    from reach_broker.settings import Settings

PASSPHRASE = "REACH_BACKUP_PASSPHRASE"


def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The file to write. It must not exist.")],
    as_json: AsJson = False,
) -> None:
    """Write everything stored, credentials and the secret included, to one encrypted file."""
    from reach_broker.backup.archive import ArchiveWriter
    from reach_broker.settings import Settings
    from reach_workers.launch import load_settings

    if file.exists() or not file.parent.is_dir():
        raise CommandError(f"Cannot write {file}. Name a new file, in a folder that exists.")
    settings, passphrase = load_settings(Settings), _passphrase(twice=True)
    # The file gets its name only once it is whole.
    with _explained(), NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
        try:
            counts = run(_save(settings, ArchiveWriter(draft.file, passphrase)))
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).replace(file)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    if as_json:
        return print_json({"file": str(file), "documents": counts})
    print_table(["collection", "documents"], counts.items())
    return note(f"Wrote {file}. Without the passphrase it cannot be restored.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file from `reach backup`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite what is stored now.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check that the file is whole.")] = False,
    secret_to: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Only write the backup's REACH_SECRET to this file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Restore a backup, with the pools stopped. The broker then starts paused."""
    from agent_reach.home import write_private
    from reach_broker.backup.archive import ArchiveReader
    from reach_broker.backup.restore import verify

    with _explained(), file.open("rb") as opened:
        contents = verify(ArchiveReader(opened, _passphrase(twice=False)))
        if secret_to:
            write_private(secret_to, contents.secret)
        if check or secret_to:
            note(f"The backup of {when(contents.at)} is whole. Nothing was restored.")
            return print_json({"backed_up_at": contents.at}) if as_json else None
        given_secret = os.environ.get("REACH_SECRET")
        if given_secret not in (None, "", contents.secret):
            raise CommandError(
                "REACH_SECRET is not the backup's, on which the audit's hashes and the built-in identities "
                "depend. Get it with `reach restore FILE --secret-to PATH`, and set it for every process."
            )
        is_deployed = given_secret and os.environ.get("REACH_MONGO_URL")
        report = (_restore_deployment if is_deployed else _restore_local_stack)(contents, replace)
    if as_json:
        return print_json(report)
    print_table(["collection", "documents"], report["documents"].items())
    return note(
        f"Restored the backup of {when(contents.at)}. Tasks that may have run since, and will not run "
        f"unasked: {report['outcome_unknown']}. Start the broker, check its grants, then: reach resume '*'"
    )


def _restore_deployment(contents: "Contents", replace: bool) -> dict[str, Any]:
    from reach_broker.settings import Settings
    from reach_workers.launch import load_settings

    return run(_restore(load_settings(Settings), contents, replace, lambda: None))


def _restore_local_stack(contents: "Contents", replace: bool) -> dict[str, Any]:
    from agent_reach.home import reach_home
    from reach_infra.stack import Stack

    servers = Stack(reach_home(), pools={})
    if servers.status().running:
        raise CommandError("The stack is running. Run `reach down` first.")
    with servers:
        return run(
            _restore(servers.settings(), contents, replace, lambda: servers.keep_secret(contents.secret))
        )


async def _save(settings: "Settings", archive: "ArchiveWriter") -> dict[str, int]:
    from reach_broker.backup.save import save

    async with _servers(settings) as (database, logins):
        return await save(database, logins, settings, archive)


async def _restore(
    settings: "Settings", contents: "Contents", replace: bool, once_checked: Callable[[], None]
) -> dict[str, Any]:
    from reach_broker.backup.restore import Restore

    async with _servers(settings) as (database, logins):
        restoring = Restore(database, logins, settings, contents)
        await restoring.check(replace)
        once_checked()
        return await restoring.write()


@asynccontextmanager
async def _servers(settings: "Settings") -> AsyncIterator[tuple["Database", "Logins"]]:
    from reach_broker.backup.logins import Logins
    from reach_broker.mongo import Database

    database, logins = Database(settings), Logins(settings)
    try:
        await database.check_format()
        yield database, logins
    finally:
        database.close()
        await logins.close()


@contextmanager
def _explained() -> Iterator[None]:
    import httpx
    from pymongo.errors import PyMongoError

    from reach_broker.backup.archive import BackupError
    from reach_broker.mongo import NewerFormat

    try:
        yield
    except (BackupError, NewerFormat) as error:
        raise CommandError(str(error)) from None
    except (PyMongoError, httpx.HTTPError) as error:
        server = "MongoDB" if isinstance(error, PyMongoError) else "RabbitMQ's management API"
        raise CommandError(
            f"{server} failed ({type(error).__name__}). Check that it is running, and run this again."
        ) from None


def _passphrase(*, twice: bool) -> str:
    if given := os.environ.get(PASSPHRASE):
        return given
    if not sys.stdin.isatty():
        raise CommandError(f"A backup is encrypted. Put its passphrase in {PASSPHRASE}.")
    return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=twice, err=True))


def add_to(app: typer.Typer) -> None:
    for command in (backup, restore):
        app.command(rich_help_panel="Operate")(command)
