"""Other ways to write the same scalar. Each keeps all that the original said."""

import json
import re
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal

from reach_broker.schemas.keywords import Json

# No leading zeros, plus sign or separators: "007" and "+4722" are codes, and "1,234" depends on the country.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d{1,99})?([eE][+-]?\d{1,2})?", re.A)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?|(\d{4})(\d\d)(\d\d)", re.A)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", re.A)
_DATE_AND_TIME = re.compile(r"(.+?)[T ](\d\d:\d\d.*)", re.A)
_NAMED_MONTH = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")


def as_number(text: str) -> Iterator[int | float]:
    if _NUMBER.fullmatch(text):
        exact = Decimal(text)
        if text.lstrip("-").isdigit():
            yield int(text)
        elif Decimal(repr(float(text))) == exact:
            yield int(exact) if exact == exact.to_integral_value() else float(text)


def as_json(text: str) -> Iterator[Json]:
    """The object or array that this text spells out."""
    if text.startswith(("{", "[")):
        try:
            yield json.loads(text, parse_constant=_exact, parse_float=_exact, object_pairs_hook=_no_repeats)
        except (ValueError, RecursionError):
            return


def _exact(text: str) -> int | float:
    for number in as_number(text):
        return float(number)
    raise ValueError("not a number that can be kept exactly")


def _no_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return found


def as_date(text: str) -> Iterator[str]:
    """Every date that the text could mean: two for 01/02/2024."""
    if len(text) > 40:
        return
    orders: list[tuple[int, ...]] = []
    if match := _YEAR_FIRST.fullmatch(text):
        orders = [tuple(int(part) for part in match.groups() if part)]
    elif match := _YEAR_LAST.fullmatch(text):
        first, second, year = map(int, match.groups())
        orders = [(year, first, second), (year, second, first)]
    for order in orders:
        try:
            yield date(*order).isoformat()
        except ValueError:
            continue
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|,", "", text)
    for layout in _NAMED_MONTH:
        try:
            yield datetime.strptime(words, layout).date().isoformat()
        except ValueError:
            continue


def as_date_time(text: str) -> Iterator[str]:
    if len(text) < 80 and (match := _DATE_AND_TIME.fullmatch(text)):
        yield from (f"{day}T{match[2]}" for day in as_date(match[1]))
