"""Loading a user's provider from its module or file, and serving it."""

import importlib
import importlib.util
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from agent_reach import Provider
from reach_cli.connect import run, url_in
from reach_cli.errors import CommandError, explain
from reach_cli.output import note

RELOAD_DRAIN_MS = 1_000


def serve(target: str, *, draft: bool = False) -> None:
    url_in("REACH_URL")
    provider = load(target)
    if draft:
        provider.draft, provider.drain_ms = True, min(provider.drain_ms, RELOAD_DRAIN_MS)

    def announce() -> None:
        note("\n".join(["Serving:", *(f"  {spec.id}" for spec in provider.capabilities)]))

    run(provider.serve(announce))


def serve_and_reload(target: str) -> None:
    """Each version runs in a process of its own, so a broken one cannot take the watcher down."""
    import watchfiles

    source, _ = _split(target)
    folders = {Path.cwd(), _file_of(source).parent} if _is_file(source) else {Path.cwd()}
    note(f"Watching the Python files in {' and '.join(map(str, sorted(folders)))}")
    watchfiles.run_process(
        *folders,
        target=_serve_draft,
        args=(target,),
        watch_filter=watchfiles.PythonFilter(),
        callback=lambda _: note("Reloading."),
        ignore_permission_denied=True,
    )


def _serve_draft(target: str) -> None:
    # A job that a shell put in the background ignores SIGINT, which is how the watcher asks this to stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Bytecode is dated in whole seconds, so it could hide a quick second edit.
    sys.dont_write_bytecode = True
    try:
        with suppress(KeyboardInterrupt):
            serve(target, draft=True)
    except Exception as error:
        note(explain(error) or traceback.format_exc())
        note("Waiting for a change.")


def load(target: str) -> Provider:
    source, name = _split(target)
    module = _import(source)
    providers = {key: value for key, value in vars(module).items() if isinstance(value, Provider)}
    if not providers:
        raise CommandError(f'{source} has no Provider. Add one: provider = Provider("your.domain")')
    name = name or (next(iter(providers)) if len(providers) == 1 else "")
    if name not in providers:
        raise CommandError(f"Name the Provider to serve: {', '.join(f'{source}:{key}' for key in providers)}")
    if not providers[name].capabilities:
        raise CommandError(f"{source}:{name} offers nothing. Put @{name}.capability above a function.")
    return providers[name]


def _split(target: str) -> tuple[str, str]:
    source, _, name = target.rpartition(":")
    return (source, name) if source and name.isidentifier() else (target, "")


def _is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source


def _file_of(source: str) -> Path:
    file = Path(source if source.endswith(".py") else f"{source}.py").expanduser().absolute()
    if not file.is_file():
        raise CommandError(f"There is no file {file}.")
    return file


def _import(source: str) -> ModuleType:
    file = _file_of(source) if _is_file(source) else None
    sys.path[:0] = [str(folder) for folder in (file and file.parent, Path.cwd()) if folder]
    try:
        return _run_file(file) if file else importlib.import_module(source)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise CommandError(f"There is no module {source} in {Path.cwd()} or on Python's path.") from None
        raise CommandError(f"{_users_traceback(error)}Could not load {source}.") from None


def _run_file(file: Path) -> ModuleType:
    """A file such as `email.py` must not take the place of a module that is loaded already."""
    name = f"{file.stem}_served" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _users_traceback(error: Exception) -> str:
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [
        frame for frame in shown.stack if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(shown.format())
