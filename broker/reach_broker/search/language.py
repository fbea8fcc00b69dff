"""A quick guess at whether an English-only model can read a text."""

import re

_WORDS = re.compile(r"[a-z]+")
_OTHER_LETTERS = re.compile(r"[^\W\d_a-z]")
_ENGLISH = frozenset("the of and to for is are what how can you my with from that this i".split())  # noqa: SIM905
# Other languages that get by almost without accents: the Romance and Germanic ones, and Indonesian.
_NOT_ENGLISH = frozenset(
    """
    el los las una del que por para cual como le les une des du est pour je quel dans avec der das und ich
    ist ein eine wie bitte il di che della um uma qual eu het een van ik yang dan saya untuk de en
    """.split()  # noqa: SIM905
)


def is_english(text: str) -> bool:
    text = text[:1000].lower()
    words = _WORDS.findall(text)
    other_letters = 0 if text.isascii() else len(_OTHER_LETTERS.findall(text))
    # A name or two in another script does no harm.
    if not words or other_letters * 4 > len(words):
        return False
    return sum(word in _ENGLISH for word in words) >= sum(word in _NOT_ENGLISH for word in words)
