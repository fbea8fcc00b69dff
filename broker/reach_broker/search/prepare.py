"""Downloads and converts the models: `python -m reach_broker.search.prepare [MODEL ...]`."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from reach_broker.search.errors import SearchError
from reach_broker.search.model_files import model_folder
from reach_broker.search.settings import SearchSettings
from reach_broker.settings import default_cache


def ensure_models(models: Sequence[str], cache: Path) -> list[Path]:
    """The models' folders. Converts in a subprocess, so that the caller never holds torch in memory."""
    folders = [model_folder(model, cache) for model in models]
    if not all(folder.exists() for folder in folders):
        command = [sys.executable, "-m", "reach_broker.search.prepare", "--cache", str(cache), "--", *models]
        if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
            raise SearchError(
                f"Could not prepare {' and '.join(models)}. Check REACH_EMBEDDING_MODEL and "
                "REACH_ENGLISH_MODEL; `python -m reach_broker.search.prepare` shows the cause."
            )
    return folders


def _report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _prepare(model: str, folder: Path) -> None:
    # Imported late: with everything cached, this command has to return at once.
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    _report(f"Preparing the search model {model}; this happens once")
    with FileLock(f"{folder}.lock"):
        if folder.exists():
            return
        from reach_broker.search.convert import convert

        # Under the lock, a partial folder can only be what an interrupted run left.
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            convert(model, partial, _report)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    _report(f"Saved it in {folder}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reach_broker.search.prepare", description=__doc__)
    parser.add_argument("models", nargs="*", help="hub names or folders (default: those in the settings)")
    parser.add_argument("--cache", type=Path, default=default_cache())
    arguments = parser.parse_args()
    for model in arguments.models or SearchSettings.load().models:
        folder = model_folder(model, arguments.cache)
        if folder.exists():
            continue
        try:
            _prepare(model, folder)
        except Exception as error:
            sys.exit(
                f"Could not prepare {model}: {error}\nCheck the name and the connection to the model hub, "
                "or set REACH_EMBEDDING_MODEL and REACH_ENGLISH_MODEL to folders that hold "
                "sentence-transformers models."
            )


if __name__ == "__main__":
    main()
