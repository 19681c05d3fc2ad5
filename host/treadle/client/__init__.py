"""Reaching the API's routes from Python: the public client, and what it and the CLI stand on."""
