"""The three tools as an MCP server, apart from any transport, and on stdio."""
