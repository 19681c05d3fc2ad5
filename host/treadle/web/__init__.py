"""The dashboard: static pages, and the API behind a token."""
