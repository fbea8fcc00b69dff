"""When two names can only be the same name."""

import re
from collections.abc import Iterable

_SEPARATORS = re.compile(r"[\s_-]+")


def plain(name: str) -> str:
    """Without case or separators, so that userId, user_id and User-ID agree."""
    return _SEPARATORS.sub("", name).casefold()


def intended_names(written: str, declared: Iterable[str]) -> list[str]:
    """The declared names that differ from this one only in style or, failing that, by one slip."""
    wanted = plain(written)
    spelt = {name: plain(name) for name in declared}
    same = [name for name, text in spelt.items() if text == wanted]
    return same or [name for name, text in spelt.items() if _one_slip_apart(wanted, text)]


def _one_slip_apart(first: str, second: str) -> bool:
    short, long = sorted((first, second), key=len)
    # One Chinese character, or one digit, is a different word rather than a slip.
    if len(long) < 4 or len(long) - len(short) > 1 or not (short + long).isascii():
        return False
    if re.sub(r"\D", "", short) != re.sub(r"\D", "", long):
        return False
    at = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    if short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]:
        return True
    # Another letter in a short name or at either end is no slip: date and rate, offset_x and offset_y.
    return len(long) >= 6 and 0 < at < len(long) - 1 and short[at + 1 :] == long[at + 1 :]
