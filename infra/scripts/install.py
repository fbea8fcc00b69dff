"""Install the checkout, with every extra, into a virtual environment: `python3 install.py VENV`.

With `--release` before VENV, it installs a copy, without the development tools.
This runs before anything is installed, so it uses the standard library only.
"""

import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSTRAINTS = ROOT / "constraints.txt"
OLDEST_PYTHON = (3, 11)


def succeeds(*command: object, quiet: bool = False) -> bool:
    return subprocess.run([str(part) for part in command], cwd=ROOT, capture_output=quiet).returncode == 0


def prefer_cpu_torch(python: Path) -> None:
    """On Linux, torch's default build brings CUDA, which the broker never uses."""
    pin = next(line for line in CONSTRAINTS.read_text().splitlines() if line.startswith("torch=="))
    if platform.system() != "Linux" or succeeds(python, "-m", "pip", "show", "torch", quiet=True):
        return
    print("Looking for a CPU build of torch", flush=True)
    if not succeeds(python, "-m", "pip", "install", "--no-deps", f"{pin}+cpu", quiet=True):
        print(
            "pip has no CPU build of torch, so it will download the default one, with about 3 GB of CUDA.\n"
            "To avoid that, press Ctrl-C, set PIP_EXTRA_INDEX_URL to the CPU index that PyTorch's install "
            "page gives, and run this again.",
            flush=True,
        )


def main(venv: Path, release: bool) -> None:
    python = venv / "bin" / "python"
    if not (venv / "bin" / "pip").exists():
        if sys.version_info < OLDEST_PYTHON:
            sys.exit("Agent-Reach needs Python 3.11 or newer. Name one: make PYTHON=python3.12 ...")
        if not succeeds(sys.executable, "-m", "venv", venv):
            sys.exit(f"Could not create {venv}. On Debian and Ubuntu, install the package python3-venv.")
    prefer_cpu_torch(python)
    project = [".[broker]"] if release else ["-e", ".[broker,dev]"]
    if not succeeds(python, "-m", "pip", "install", "-c", CONSTRAINTS, *project):
        sys.exit("The install failed. Fix what pip reported above, and run this again.")


if __name__ == "__main__":
    main(Path(sys.argv[-1]).absolute(), "--release" in sys.argv)
