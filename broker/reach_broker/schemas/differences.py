"""How two schemas differ as contracts."""

import json
from collections.abc import Iterator

from reach_broker.schemas.keywords import Json, Path, map_subschemas, pointer

_WORDING = frozenset({"description", "title", "examples", "example", "$comment"})
_UNORDERED = ("required", "enum", "type", "allOf", "anyOf", "oneOf")


def contract_differences(old: Json, new: Json) -> list[str]:
    """One line for each difference, wording aside. Either schema may be None, for none."""
    # Most registrations repeat the last one. As text, since 1 == True in Python.
    if json.dumps(old) == json.dumps(new):
        return []
    return list(_compare(_contract(old), _contract(new), ()))


def _contract(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    kept = {key: held for key, held in map_subschemas(schema, _contract).items() if key not in _WORDING}
    for keyword in _UNORDERED:
        if isinstance(kept.get(keyword), list):
            kept[keyword] = sorted(kept[keyword], key=_text)
    if isinstance(kept.get("type"), list) and len(kept["type"]) == 1:
        kept["type"] = kept["type"][0]
    for keyword, nothing in (("required", "[]"), ("properties", "{}")):
        if keyword in kept and not kept[keyword] and _text(kept[keyword]) == nothing:
            del kept[keyword]
    return kept


def _compare(old: Json, new: Json, path: Path) -> Iterator[str]:
    place = pointer(path) or "the schema"
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield f"{pointer((*path, key))}: removed (was {_short(old[key])})"
            elif key not in old:
                yield f"{pointer((*path, key))}: added {_short(new[key])}"
            else:
                yield from _compare(old[key], new[key], (*path, key))
    elif _text(old) == _text(new):
        return
    elif isinstance(old, list) and isinstance(new, list) and (lines := list(_lists(old, new, path))):
        yield from lines
    else:
        yield f"{place}: changed from {_short(old)} to {_short(new)}"


def _lists(old: list[Json], new: list[Json], path: Path) -> Iterator[str]:
    if path[-1:] in (("required",), ("enum",)):
        for verb, entries, others in (("removed", old, new), ("added", new, old)):
            known = set(map(_text, others))
            if changed := [entry for entry in entries if _text(entry) not in known]:
                yield f"{pointer(path)}: {verb} {', '.join(map(_short, changed))[:400]}"
    elif len(old) == len(new):
        for at, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _compare(before, after, (*path, at))


def _text(value: Json) -> str:
    """Equal for equal JSON values: 1 and 1.0 are, 1 and true are not."""
    return json.dumps(_whole_numbers(value), sort_keys=True, ensure_ascii=False)


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _short(value: Json) -> str:
    text = _text(value)
    return text if len(text) <= 120 else text[:117] + "..."
