"""Weeks, and the 168 hours of one, in the installation's time zone."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PARTS = ("nights", "mornings", "afternoons", "evenings")
# Every zone's hours begin on a quarter of UTC's.
_QUARTER_MS = 900_000


def week_and_hour(at: int, zone: ZoneInfo) -> tuple[str, int]:
    """Such as `("2027-W01", 9)`, for nine on Monday morning."""
    return _week_and_hour(at // _QUARTER_MS, zone)


@lru_cache(maxsize=16)
def _week_and_hour(quarter: int, zone: ZoneInfo) -> tuple[str, int]:
    local = datetime.fromtimestamp(quarter * _QUARTER_MS / 1000, zone)
    return f"{local:%G-W%V}", 24 * local.weekday() + local.hour


def last_week(at: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(at / 1000, zone) - timedelta(weeks=1):%G-W%V}"


def part_of_week(hour: int) -> str:
    """Such as `Monday mornings`. The hours before six belong to the night that began the day before."""
    day, part = divmod(hour // 6, 4)
    return f"{_DAYS[day - (part == 0)]} {_PARTS[part]}"
