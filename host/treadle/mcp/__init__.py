"""Treadle as an MCP server. It is a client of the HTTP API, so a token can do here only what it can do there."""
