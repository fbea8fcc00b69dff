"""An MCP server with the quirks of real ones. Run as a script, it speaks stdio."""

import json
import os
import sys

OBJECT = {"type": "object"}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


class Script:
    def __init__(self):
        self.tools = [
            {"name": "echo", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}, "idempotent": True},
            {"name": "either", "inputSchema": {"oneOf": [TEXT, {"required": ["number"]}]}},
            {"name": "by ref", "inputSchema": {"$ref": "#/$defs/text", "$defs": {"text": TEXT}}},
            {"name": "untyped", "inputSchema": {"properties": {}}, "outputSchema": TEXT},
            {"name": "remote_ref", "inputSchema": {"$ref": "other.json"}},
            *(
                {"name": name, "inputSchema": OBJECT}
                for name in ("fail", "crash", "image", "slow", "grow", "exit", "env")
            ),
        ]
        self.is_stuck = False

    def answer(self, request):
        """The messages to send, ending with the response."""
        method, params = request.get("method"), request.get("params", {})
        if method is None or "id" not in request:
            return []
        before, response = [], {"error": {"code": -32601, "message": "no such method"}}
        if method == "initialize":
            response = {"result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}}
        elif method == "tools/list":
            start = 0 if self.is_stuck else int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 5)} if start + 5 < len(self.tools) else {}
            response = {"result": {"tools": self.tools[start : start + 5], **more}}
        elif method == "tools/call":
            before, response = self._call(params)
        return [{"jsonrpc": "2.0", **each} for each in (*before, {"id": request["id"], **response})]

    def _call(self, params):
        before, result = [], {"content": [{"type": "text", "text": params["arguments"].get("text", "done")}]}
        match params["name"]:
            case "untyped":
                result = {"structuredContent": {"text": 7}}
            case "fail":
                said = params["arguments"].get("text", "no such file")
                result = {"isError": True, "content": [{"type": "text", "text": said}]}
            case "crash":
                return [], {"error": {"code": -32603, "message": "Internal error"}}
            case "image":
                result = {"content": [IMAGE]}
            case "slow":
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4}
                before = [
                    {"method": "ping", "id": "p"},
                    {"method": "notifications/progress", "params": progress},
                ]
            case "grow":
                self.tools = [*self.tools[1:], {"name": "grown", "inputSchema": OBJECT}]
                before = [{"method": "notifications/tools/list_changed"}]
            case "env":
                result = {"structuredContent": {"pid": os.getpid(), **os.environ}}
            case "exit":
                sys.exit(1)
        return before, {"result": result}


if __name__ == "__main__":
    script = Script()
    print("Server starting...", '{"level": "info", "id": 1}', sep="\n", flush=True)
    for line in sys.stdin:
        for message in script.answer(json.loads(line)):
            print("[log] handled\nno newline:", json.dumps(message), flush=True)
