"""What a schema says about one place in a value, seen through $ref, allOf and unions."""

from collections.abc import Iterable

from reach_broker.schemas.graph import Node
from reach_broker.schemas.patterns import matches_key

_CONDITIONAL = ("anyOf", "oneOf", "then", "else", "dependentSchemas", "dependencies")


def certain(nodes: Iterable[Node]) -> list[Node]:
    """These nodes and all that must hold with them."""
    return _spread(nodes, ("allOf",))


def possible(nodes: Iterable[Node]) -> list[Node]:
    """These nodes and all that may hold with them."""
    return _spread(nodes, ("allOf", *_CONDITIONAL))


def _spread(nodes: Iterable[Node], keywords: tuple[str, ...]) -> list[Node]:
    found: dict[Node, None] = {}
    pending = list(nodes)[::-1]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += reversed(node.targets + node.under(*keywords))
    return list(found)


def admits(nodes: Iterable[Node], kind: str) -> bool:
    """Whether `type` lets all of these nodes take a value of this JSON type."""
    for node in nodes:
        declared = node.keywords.get("type", kind)
        types = declared if isinstance(declared, list) else [declared]
        if node.is_false or not (kind in types or (kind == "integer" and "number" in types)):
            return False
    return True


def certain_for(nodes: Iterable[Node], kind: str) -> list[Node]:
    """Like `certain`, and also the only branch of a union that takes this type, as in Optional[Model]."""
    found = certain(nodes)
    for node in found:
        for keyword in ("anyOf", "oneOf"):
            branches = [shape for branch in node.under(keyword) if admits(shape := certain([branch]), kind)]
            if len(branches) == 1:
                found += [part for part in branches[0] if part not in found]
    return found


def names(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.properties))


def at_key(nodes: Iterable[Node], key: str) -> list[Node]:
    found: list[Node] = []
    for node in nodes:
        own = [node.properties[key]] if key in node.properties else []
        own += [child for child in node.under("patternProperties") if matches_key(str(child.path[-1]), key)]
        found += own or node.under("additionalProperties")
    return found


def at_index(nodes: Iterable[Node], index: int) -> list[Node]:
    found: list[Node] = []
    for node in nodes:
        places = (("prefixItems", index), ("items", index), ("items",), ("additionalItems",))
        found += [node.children[place] for place in places if place in node.children][:1]
    return found


def at_path(root: Node, path: Iterable[str | int]) -> list[Node]:
    nodes = possible([root])
    for step in path:
        nodes = possible(at_key(nodes, step) if isinstance(step, str) else at_index(nodes, step))
    return nodes
