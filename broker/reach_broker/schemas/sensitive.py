"""The places in a value that its schema marks as secret."""

from collections import deque

from reach_broker.schemas import shapes
from reach_broker.schemas.graph import Graph, Node
from reach_broker.schemas.keywords import APPLIED_TO_ITEMS

_MAX_PATHS = 2_000
_UNNAMED = (*APPLIED_TO_ITEMS, "additionalProperties", "patternProperties", "unevaluatedProperties")


def sensitive_paths(graph: Graph) -> tuple[tuple[str, ...], ...]:
    """Errs towards hiding: where secrets recur without end, the whole recurring part is named."""
    leading = _leading_to_secrets(graph)
    found: dict[tuple[str, ...], None] = {}
    pending: deque[tuple[tuple[str, ...], Node, frozenset[Node]]] = deque([((), graph.root, frozenset())])
    visits = 0
    while pending:
        path, node, above = pending.popleft()
        visits += 1
        shape = shapes.possible([node])
        if node in above or visits > _MAX_PATHS or any(map(_is_marked, shape)):
            found[path] = None
            continue
        for part in shape:
            steps = [*part.properties.items(), *(("*", child) for child in part.under(*_UNNAMED))]
            pending += [((*path, step), child, above | {node}) for step, child in steps if child in leading]
    return tuple(found)


def _is_marked(node: Node) -> bool:
    said = node.keywords
    return (
        said.get("writeOnly") is True or said.get("x-sensitive") is True or said.get("format") == "password"
    )


def _leading_to_secrets(graph: Graph) -> set[Node]:
    users: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        for used in (*node.targets, *node.children.values()):
            users.setdefault(used, []).append(node)
    leading: set[Node] = set()
    pending = [node for node in graph.nodes if _is_marked(node)]
    while pending:
        if (node := pending.pop()) not in leading:
            leading.add(node)
            pending += users.get(node, [])
    return leading
