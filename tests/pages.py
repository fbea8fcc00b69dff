"""The README and the docs, for tests that run what they show."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def snippets(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
