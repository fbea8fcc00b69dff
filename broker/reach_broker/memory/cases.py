"""Files of labelled queries: JSON Lines, or a JSON or YAML list."""

import re

from pydantic import ValidationError

from reach_broker.importers.documents import DocumentError, Json, decode, load_document, load_json
from reach_broker.memory.evaluation import MOST_CASES, Case
from reach_contracts.wire import problems_of

_FORM = 'a case looks like {"query": "...", "gold": ["name or id"]}'


def read_cases(data: bytes) -> list[Case]:
    """Raises `DocumentError`. No case is skipped, since that would change the figures unseen."""
    entries = _entries(data)
    if not entries:
        raise DocumentError(f"there are no cases; {_FORM}")
    if len(entries) > MOST_CASES:
        raise DocumentError(
            f"there are {len(entries):,} cases, over the limit of {MOST_CASES:,}; split the file"
        )
    cases = []
    for place, entry in entries:
        try:
            cases.append(Case.model_validate(entry))
        except ValidationError as error:
            problem = problems_of(error)[0]
            raise DocumentError(
                f"{place}: {problem.pointer[1:] or 'not an object'}: {problem.message}; {_FORM}"
            ) from None
    return cases


def _entries(data: bytes) -> list[tuple[str, Json]]:
    text = decode(data)
    if text.lstrip().startswith("{") or not text.strip():
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        return [(f"line {at}", load_json(line, first_line=at)) for at, line in lines if line.strip()]
    listed = load_document(data)
    if not isinstance(listed, list):
        raise DocumentError(f"this is neither JSON Lines nor a list of cases; {_FORM}")
    return [(f"case {at}", entry) for at, entry in enumerate(listed, 1)]
