"""MCP servers: keeping them running, and making what they send safe to store and to show a model."""
