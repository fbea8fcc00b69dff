import re

from reach_broker.telemetry.metrics import METRICS
from tests.ops import settings_page
from tests.ops.support import ROOT


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text(encoding="utf-8") == settings_page.render(), "Run `make settings`."


def test_the_telemetry_page_lists_every_metric():
    page = (ROOT / "docs/telemetry.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(reach_\w+)`", page, re.MULTILINE)) == set(METRICS)
