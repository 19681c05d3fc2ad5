"""A package, so that the browser, whose event loop would trip async tests, is closed after these."""
