"""An MCP client for tools.

The `mcp` package's own client cannot say whether a failed call was ever sent, and its HTTP transport would
not pass through the bridge's checks on hosts and secrets.
"""
