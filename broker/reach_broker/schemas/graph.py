"""A schema document as a graph of nodes, with every reference resolved inside the document."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urljoin

from reach_broker.schemas.errors import SchemaError
from reach_broker.schemas.keywords import Json, Path, follow_pointer, pointer, subschemas

MAX_SUBSCHEMAS = 20_000
ROOT_URI = "https://schema.invalid/root"
# The validator carries these, so a reference to one fetches nothing.
_META_SCHEMAS = ("http://json-schema.org/draft-0", "https://json-schema.org/draft/")


@dataclass(eq=False, slots=True)
class Node:
    path: Path
    keywords: dict[str, Json]
    base: str
    is_false: bool = False
    children: dict[Path, "Node"] = field(default_factory=dict)
    properties: dict[str, "Node"] = field(default_factory=dict)
    targets: list["Node"] = field(default_factory=list)
    """Where its references lead. For a dynamic one, everywhere it might."""

    def under(self, *keywords: str) -> list["Node"]:
        if not self.children or self.keywords.keys().isdisjoint(keywords):
            return []
        return [child for steps, child in self.children.items() if steps[0] in keywords]

    @property
    def place(self) -> str:
        return "#" + pointer(self.path)


class Graph:
    def __init__(self, document: dict[str, Json] | bool) -> None:
        dialect = str(document.get("$schema")) if isinstance(document, dict) else ""
        if "://" in dialect and "json-schema.org/" not in dialect:
            raise SchemaError(
                f"$schema {dialect[:200]!r} is not a standard draft, and other documents are never fetched; "
                "remove it to use draft 2020-12"
            )
        self._id_keyword = "id" if "draft-04" in dialect else "$id"
        self._ref_hides_siblings = "draft-0" in dialect
        self._by_path: dict[Path, Node] = {}
        self._by_uri: dict[str, Node] = {}
        self._dynamic: dict[str, list[Node]] = {}
        self.nodes: list[Node] = []
        self.root = self._add(document, (), ROOT_URI)
        self._by_uri.setdefault(self.root.base, self.root)
        # A reference may lead outside the usual keywords, which adds nodes while this runs.
        for node in self.nodes:
            self._link(node)

    def _add(self, schema: dict[str, Json] | bool, path: Path, base: str) -> Node:
        if path in self._by_path:
            return self._by_path[path]
        if len(self.nodes) >= MAX_SUBSCHEMAS:
            raise SchemaError(f"the schema has more than {MAX_SUBSCHEMAS:,} subschemas; split the tool")
        keywords = schema if isinstance(schema, dict) else {}
        node = self._by_path[path] = Node(path, keywords, base, is_false=schema is False)
        self.nodes.append(node)
        hidden = self._ref_hides_siblings and "$ref" in keywords
        if not hidden:
            self._name(node)
        for steps, sub in subschemas(keywords):
            child = self._add(sub, path + steps, node.base)
            if not hidden:
                node.children[steps] = child
                if steps[0] == "properties":
                    node.properties[str(steps[1])] = child
        return node

    def _name(self, node: Node) -> None:
        if isinstance(identifier := node.keywords.get(self._id_keyword), str):
            node.base, anchor = _join(node.base, identifier)
            self._claim(f"{node.base}#{anchor}" if anchor else node.base, node)
        for keyword in ("$anchor", "$dynamicAnchor"):
            if isinstance(name := node.keywords.get(keyword), str):
                self._claim(f"{node.base}#{name}", node)
                if keyword == "$dynamicAnchor":
                    self._dynamic.setdefault(name, []).append(node)
        if node.keywords.get("$recursiveAnchor") is True:
            self._dynamic.setdefault("", []).append(node)

    def _claim(self, uri: str, node: Node) -> None:
        first = self._by_uri.setdefault(uri, node)
        if first.keywords != node.keywords:
            raise SchemaError(f"{first.place} and {node.place} have the same $id or anchor; rename one")

    def _link(self, node: Node) -> None:
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if not isinstance(reference := node.keywords.get(keyword), str):
                continue
            uri, fragment = _join(node.base, reference)
            if uri not in self._by_uri:
                if uri.startswith(_META_SCHEMAS):
                    continue
                raise SchemaError(
                    f"{keyword} {reference[:200]!r} at {node.place} is remote, and other documents are "
                    "never fetched; copy it into $defs"
                )
            try:
                target = self._find(uri, fragment)
            except LookupError:
                raise SchemaError(
                    f"{keyword} {reference[:200]!r} at {node.place} points at no schema in this document"
                ) from None
            others = self._dynamic.get(fragment, []) if keyword != "$ref" else []
            node.targets += [target, *(other for other in others if other is not target)]

    def _find(self, uri: str, fragment: str) -> Node:
        resource = self._by_uri[uri]
        if not fragment.startswith("/"):
            return self._by_uri[f"{uri}#{fragment}"] if fragment else resource
        steps, schema = follow_pointer(resource.keywords, fragment)
        if not isinstance(schema, dict | bool):
            raise LookupError(fragment)
        return self._add(schema, resource.path + steps, resource.base)


def _join(base: str, reference: str) -> tuple[str, str]:
    uri, _, fragment = reference.partition("#")
    try:
        return urljoin(base, uri) if uri else base, unquote(fragment)
    except ValueError:
        raise SchemaError(f"{reference[:200]!r} is not a valid URI reference") from None
