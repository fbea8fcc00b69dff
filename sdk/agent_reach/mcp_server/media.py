"""Pictures and sounds in a result, which a model can take as such but not as base64 text."""

from typing import Any

from agent_reach.tools import Reply


def apart(reply: Reply, max_chars: int) -> tuple[str, list[dict[str, str]]]:
    """A reply's text, and the media of a result in MCP's own shape, as a bridged server's is."""
    data = reply.result.data
    blocks = data.get("content") if isinstance(data, dict) else None
    if not (isinstance(blocks, list) and any(map(_is_media, blocks))):
        return reply.text, []
    media = [
        {name: each[name] for name in ("type", "data", "mimeType")} for each in blocks if _is_media(each)
    ]
    rest = [each | {"data": "(attached)"} if _is_media(each) else each for each in blocks]
    return reply.result.model_copy(update={"data": data | {"content": rest}}).for_model(max_chars), media


def _is_media(block: Any) -> bool:
    return (
        isinstance(block, dict)
        and block.get("type") in ("image", "audio")
        and all(isinstance(block.get(name), str) for name in ("data", "mimeType"))
    )
