"""Which `format`s are checked, and how.

Times follow ISO 8601 as tools use it rather than RFC 3339 to the letter: seconds and the offset are
optional, because real catalogs expect "09:00" and pydantic writes a naive datetime with no offset.
"""

import re
from collections.abc import Callable
from datetime import date

_TIME = re.compile(
    r"([01]\d|2[0-3]):[0-5]\d(:([0-5]\d|60)(\.\d+)?)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)?", re.A
)
_DATE_TIME = re.compile(rf"\d{{4}}-\d\d-\d\d[Tt ]{_TIME.pattern}", re.A)
_AMOUNT = r"\d{1,20}(?:\.\d{1,20})?"
_DURATION = re.compile(
    rf"-?P(?=.)({_AMOUNT}Y)?({_AMOUNT}M)?({_AMOUNT}W)?({_AMOUNT}D)?"
    rf"(T(?=.)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?",
    re.A,
)
_UNCHECKED = "idn-email idn-hostname iri iri-reference json-pointer regex relative-json-pointer "
"uri-reference uri-template"

EXAMPLES = {
    "date": "YYYY-MM-DD",
    "date-time": "YYYY-MM-DDThh:mm:ssZ",
    "time": "hh:mm:ss",
    "duration": "P1DT2H30M",
    "email": "name@example.com",
    "hostname": "host.example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/path",
    "uuid": "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx",
}


def _is_date_time(text: str) -> bool:
    try:
        return bool(_DATE_TIME.fullmatch(text) and date.fromisoformat(text[:10]))
    except ValueError:
        return False


OVERRIDES: dict[str, Callable[..., bool]] = {
    "date-time": _is_date_time,
    "time": lambda text: bool(_TIME.fullmatch(text)),
    "duration": lambda text: bool(_DURATION.fullmatch(text)),
    **dict.fromkeys(_UNCHECKED.split(), lambda text: True),
}
