"""Writes docs/settings.md from every settings class: `python -m tests.ops.settings_page`."""

import importlib
import re
from functools import cache

from pydantic_settings import BaseSettings

from tests.ops.support import ROOT

PAGE = ROOT / "docs/settings.md"
HEAD = """# Settings

The broker's processes read these from the environment, then from `$REACH_HOME/broker.env`, when they start.
`reach up` fills in the required ones. Give every process the same values, apart from its ports.
`make settings` writes this page from the code.
"""
COMPUTED = {"home": "`~/.agent-reach`", "cache": "`~/.cache/agent-reach`"}


@cache
def sections():
    """Each class's title, with the fields that it adds."""
    found = {}
    sources = [
        path for path in ROOT.glob("*/reach_*/**/*.py") if not path.parts[len(ROOT.parts)].startswith(".")
    ]
    for path in sorted(sources, key=lambda path: (len(path.parts), path)):
        for name in re.findall(
            r"^class (\w+)\(\w*Settings\):", path.read_text(encoding="utf-8"), re.MULTILINE
        ):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts[1:])
            settings = getattr(importlib.import_module(module), name)
            assert issubclass(settings, BaseSettings) and settings.model_config["env_prefix"] == "REACH_"
            own = {
                key: field for key, field in settings.model_fields.items() if key in settings.__annotations__
            }
            found[name.removesuffix("Settings") or "Every process"] = own
    return found


def setting_names():
    return {f"REACH_{name.upper()}" for fields in sections().values() for name in fields}


def _default(name, field):
    if field.is_required():
        return "required"
    if name in COMPUTED:
        return COMPUTED[name]
    value = field.get_default(call_default_factory=True)
    if value is None or value in ("", [], {}):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def render():
    lines = [HEAD]
    for title, fields in sections().items():
        lines += [f"## {title}", "", "| variable | default | meaning |", "|---|---|---|"]
        for name, field in fields.items():
            assert field.description, f"Give the setting {name} a docstring."
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            lines.append(f"| `REACH_{name.upper()}` | {_default(name, field)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
