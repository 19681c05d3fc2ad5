"""Plain MCP servers for files, commands and HTTP, usable from any host."""
