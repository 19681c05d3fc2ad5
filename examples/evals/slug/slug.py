import re


def slug(title: str) -> str:
    """Lower-case words joined by single hyphens."""
    return re.sub("[^a-z0-9]", "-", title.lower())
