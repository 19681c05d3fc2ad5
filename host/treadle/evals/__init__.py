"""Running cases many times, to measure how often an agent succeeds and at what cost."""
