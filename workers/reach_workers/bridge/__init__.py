"""Bridges: ordinary providers that serve HTTP agents, OpenAPI operations and MCP servers."""
