"""An upper bound on the work of checking a value, so that no schema and no value can stall a worker.

A schema's *width* at a depth is the most subschemas that it can apply to one value that deep. Most schemas
are narrow at every depth, and their values are checked at once. A wide schema's values are counted first.
A recursive union, such as a tree of filters, widens with depth: it is accepted, and a value so deep that
it would stall the check is refused.
"""

from collections import Counter
from collections.abc import Iterator

from reach_broker.schemas.errors import SchemaError
from reach_broker.schemas.graph import Graph, Node
from reach_broker.schemas.keywords import APPLIED_IN_PLACE, APPLIED_TO_ITEMS, APPLIED_TO_OTHER_KEYS, Json
from reach_contracts import limits

MAX_WIDTH = 10_000
MAX_CHAIN = 32
MAX_WORK = 20_000_000
_NARROW = 24
_USEFUL_DEPTH = 6
_ANALYSIS_STEPS = 2_000_000
_COUNTING_STEPS = 250_000
_CHARS_A_STEP = 64
_IN_PLACE = (*APPLIED_IN_PLACE, "dependentSchemas", "dependencies")

Applied = Counter[Node]


class Cost:
    def __init__(self, graph: Graph) -> None:
        analysis = _Analysis()
        self._widths = analysis.widths(graph)
        self._root = graph.root
        self._applied = analysis.applied
        self._most_required = max(map(_required, graph.nodes))
        self.is_narrow = self._widths[-1] <= _NARROW

    def exceeds(self, value: Json, budget: int, *, explaining: bool = False) -> bool:
        """When `explaining`, each missing property costs an error of its own."""
        roughly = budget // (1 + self._most_required) if explaining else budget
        return self._may_exceed(value, roughly) and self._does_exceed(value, budget, explaining)

    def _does_exceed(self, value: Json, budget: int, explaining: bool) -> bool:
        """Follows the value through the schema. Slower than going by widths, and far tighter."""
        pending: list[tuple[list[Json], Applied, int]] = [([value], Counter([self._root]), 0)]
        steps = _COUNTING_STEPS
        while pending:
            values, entered, depth = pending.pop()
            applied: Applied = Counter()
            for node, times in entered.items():
                applied.update({member: times * n for member, n in self._applied[node][0].items()})
            by_key: dict[str, list[Json]] = {}
            items: list[Json] = []
            steps -= len(applied) + sum(len(item) for item in values if isinstance(item, dict | list))
            if steps < 0 or depth > limits.NESTING:
                return True
            size = len(values)
            for item in values:
                if isinstance(item, str):
                    size += len(item) // _CHARS_A_STEP
                elif isinstance(item, list):
                    items += item
                elif isinstance(item, dict):
                    for key, held in item.items():
                        by_key.setdefault(key, []).append(held)
            budget -= size * sum(n * (_weight(m) + explaining * _required(m)) for m, n in applied.items())
            steps -= len(applied) * len(by_key)
            if budget < 0 or steps < 0:
                return True
            for step, below in [(None, items), *by_key.items()]:
                if below and (way := _way_down(applied, step)):
                    pending.append((below, way, depth + 1))
        return False

    def _may_exceed(self, value: Json, budget: int) -> bool:
        level = [value]
        for depth in range(limits.NESTING + 2):
            width = self._widths[min(depth, len(self._widths) - 1)]
            budget -= width * len(level)
            if budget < 0:
                return True
            below: list[Json] = []
            for item in level:
                if isinstance(item, str):
                    budget -= (width - 1) * (len(item) // _CHARS_A_STEP)
                elif isinstance(item, dict):
                    below += item.values()
                elif isinstance(item, list):
                    below += item
            if not below:
                return budget < 0
            level = below
        return True


class _Analysis:
    def __init__(self) -> None:
        self.applied: dict[Node, tuple[Applied, int]] = {}
        self._steps = 0

    def widths(self, graph: Graph) -> list[int]:
        """The width at each depth, until it stops growing."""
        ways_down: dict[Node, list[Applied]] = {}
        own: dict[Node, int] = {}
        pending = [graph.root]
        while pending:
            if (node := pending.pop()) not in own:
                applied, _ = self._in_place(node, ())
                own[node] = sum(times * _weight(member) for member, times in applied.items())
                ways_down[node] = [way for way in self._ways_down(applied) if way]
                pending += {child for way in ways_down[node] for child in way}
        parents = {node: ways for node, ways in ways_down.items() if ways}
        edges = sum(len(way) for ways in parents.values() for way in ways)
        width, widths = own, [own[graph.root]]
        while len(widths) <= limits.NESTING:
            self._spend(edges // 4)
            wider = own | {node: max(own[node], _widest(ways, width)) for node, ways in parents.items()}
            if wider == width:
                break
            width = wider
            widths.append(width[graph.root])
            if widths[-1] > MAX_WORK:
                break
        if widths[: _USEFUL_DEPTH + 1][-1] > MAX_WIDTH:
            raise _fans_out(graph.root)
        return widths

    def _in_place(self, node: Node, trail: tuple[Node, ...]) -> tuple[Applied, int]:
        """What is applied, and how often, to the same value as this node; and the longest such chain."""
        if node in trail:
            cycle = " -> ".join(step.place for step in (*trail[trail.index(node) :], node))
            raise SchemaError(f"a $ref cycle never ends: {cycle}; recurse only inside properties or items")
        if node not in self.applied and len(trail) <= MAX_CHAIN:
            applied, chain = Counter({node: 1}), 0
            for part in node.targets + node.under(*_IN_PLACE):
                inner, length = self._in_place(part, (*trail, node))
                self._spend(len(inner))
                applied.update(inner)
                chain = max(chain, length + 1)
            if "unevaluatedProperties" in node.keywords or "unevaluatedItems" in node.keywords:
                # These run their neighbours again to learn what was evaluated.
                applied += applied
            if applied.total() > MAX_WIDTH:
                raise _fans_out(node)
            self.applied[node] = applied, chain
        if node not in self.applied or self.applied[node][1] > MAX_CHAIN:
            raise SchemaError(
                f"more than {MAX_CHAIN} levels of $ref, allOf, anyOf or oneOf apply to one value at "
                f"{node.place}; flatten them"
            )
        return self.applied[node]

    def _ways_down(self, applied: Applied) -> Iterator[Applied]:
        """For each kind of step into a value (a declared key, another key, an item), what applies there."""
        named: dict[str, Applied] = {}
        others: Applied = Counter()
        items: Applied = Counter()
        exempt: dict[Node, dict[str, Node]] = {}
        for member, times in applied.items():
            self._spend(len(member.children))
            for (keyword, *key), child in member.children.items():
                if keyword == "properties":
                    named.setdefault(str(key[0]), Counter())[child] += times
                elif keyword == "additionalProperties":
                    if child.keywords:
                        others[child] += times
                        exempt[child] = member.properties
                elif keyword == "patternProperties" or keyword in APPLIED_TO_OTHER_KEYS:
                    others[child] += times
                elif keyword in APPLIED_TO_ITEMS:
                    items[child] += times
        yield items
        yield others
        for name, way in named.items():
            self._spend(len(others))
            way.update({child: times for child, times in others.items() if name not in exempt.get(child, ())})
            yield way

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _ANALYSIS_STEPS:
            raise SchemaError("the schema's references are too entangled to check safely; simplify it")


def _way_down(applied: Applied, key: str | None) -> Applied:
    """What applies at a key, or with None at an item."""
    way: Applied = Counter()
    for member, times in applied.items():
        if key is None:
            children = member.under(*APPLIED_TO_ITEMS)
        else:
            children = member.under("patternProperties", "unevaluatedProperties", "propertyNames")
            declared = member.properties.get(key)
            children += [declared] if declared else member.under("additionalProperties")
        way.update({child: times for child in children if child.keywords})
    return way


def _required(node: Node) -> int:
    return len(names) if isinstance(names := node.keywords.get("required"), list) else 0


def _widest(ways: list[Applied], width: dict[Node, int]) -> int:
    return min(MAX_WORK + 1, max(sum(times * width[child] for child, times in way.items()) for way in ways))


def _weight(node: Node) -> int:
    lists = (node.keywords.get(keyword) for keyword in ("enum", "required"))
    listed = sum(len(entries) for entries in lists if isinstance(entries, list))
    return 1 + listed // 32 + len(node.under("patternProperties"))


def _fans_out(node: Node) -> SchemaError:
    return SchemaError(
        f"allOf, anyOf, oneOf and $ref at {node.place} fan out to more than {MAX_WIDTH:,} checks of "
        "one value; remove the repetition"
    )
