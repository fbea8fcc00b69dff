"""Splits text into keywords: stemmed words, and characters and their pairs for Chinese and Japanese."""

import re
import threading
import unicodedata

import Stemmer

from reach_broker.search.document import split_camel_case

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_STOP_WORDS = frozenset(
    """
    a about also am an and any are as at be been but by can could d did do does for from had has have he
    hello her hey hi his how i if in into is it its just like ll m may me might my need of on or our please
    re s she should so some t than thank thanks that the their them then there these they this those to us
    ve want was we were what when where which who will with would you your
    """.split()  # noqa: SIM905
)
_STOP_CHARACTERS = frozenset("的了吗呢吧啊我你您他她它们请帮是在和与或一下个这那想要能给把")


class _PerThread(threading.local):
    """A stemmer has state, and both the searching and the indexing thread use one."""

    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english")


_local = _PerThread()


def terms(text: str) -> list[str]:
    words: list[str] = []
    characters: list[str] = []
    for run, word in _RUNS.findall(split_camel_case(unicodedata.normalize("NFKC", text)).casefold()):
        if run:
            characters += (character for character in run if character not in _STOP_CHARACTERS)
            characters += (run[start : start + 2] for start in range(len(run) - 1))
        elif word not in _STOP_WORDS:
            words.append(word)
    stems: list[str] = _local.stemmer.stemWords(words)
    return stems + characters


def words_of(found: list[str]) -> list[str]:
    """The terms that are whole words, in their order."""
    return [term for term in found if not "\u3040" <= term < "\ua000"]


def length(found: list[str]) -> float:
    """In words. A Chinese word of two characters makes about four terms."""
    words = len(words_of(found))
    return words + (len(found) - words) / 4
