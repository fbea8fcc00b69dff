"""What a capability's wording needs so that Discover can tell it from others."""

import re

from pydantic import BaseModel

from reach_contracts.capability import CapabilitySpec
from reach_contracts.identity import Glob
from reach_contracts.wire import StrictModel

EXAMPLES = 2
_WHEN_TO_USE = re.compile(
    r"\b(use|call|choose|pick|invoke)\b( (it|this|me))?( \w+)? (when|whenever|if|for|to)\b"
    r"|\b(used|useful|suitable|best|ideal|intended|meant) (when|if|for|to)\b|\bwhen to use\b"
    r"|[适用]于|用来|适合|[适使]用场景|时，?(请|可以?)?(使用|调用)",
    re.IGNORECASE,
)


class LintQuery(StrictModel):
    glob: Glob = "*"


class Finding(BaseModel):
    capability: str
    needs: list[str]
    collides_with: list[str] = []


def wording_gaps(spec: CapabilitySpec) -> list[str]:
    """What is missing, each as it would follow "needs"."""
    has = {
        'a sentence on when to use it ("Use it when ...")': _WHEN_TO_USE.search(spec.description),
        "two examples": len({text.strip() for text in spec.examples} - {""}) >= EXAMPLES,
        "a counter-example": any(map(str.strip, spec.counter_examples)),
    }
    return [need for need, met in has.items() if not met]
