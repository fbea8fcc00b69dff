"""Rewrite constraints.txt with the installed version of everything that pyproject.toml needs."""

import sys
import tomllib
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[2]
HEADER = "# The versions that the tests ran with. `make constraints` writes this file.\n"


def applicable(lines: list[str], extra: str) -> list[Requirement]:
    requirements = map(Requirement, lines)
    return [each for each in requirements if not each.marker or each.marker.evaluate({"extra": extra})]


def installed_versions(lines: list[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    visited: set[tuple[str, str]] = set()
    pending = applicable(lines, "")
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        try:
            found = distribution(name)
        except PackageNotFoundError:
            sys.exit(f'{name} is not installed. Run: {sys.executable} -m pip install -e ".[broker,dev]"')
        # Without its local part (`+cpu`), a pin admits every build of that version.
        versions[name] = Version(found.version).public
        for extra in {"", *requirement.extras}:
            if (name, extra) not in visited:
                visited.add((name, extra))
                pending += applicable(found.requires or [], extra)
    return versions


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    versions = installed_versions([*project["dependencies"], *extras["broker"], *extras["dev"]])
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
    (ROOT / "constraints.txt").write_text(HEADER + pins, encoding="utf-8")


if __name__ == "__main__":
    main()
