"""Writes the reference pages. With --check it writes nothing, and fails if one is stale."""

import argparse
import sys
from pathlib import Path

import commands
import config_keys
from page import Undescribed

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGES = {"config-keys.md": config_keys.page, "commands.md": commands.page}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    try:
        texts = {DOCS / name: make() for name, make in PAGES.items()}
    except Undescribed as error:
        sys.exit(str(error))
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text() != text]
    if check and stale:
        sys.exit(f"Run scripts/reference, since these are stale: {', '.join(path.name for path in stale)}.")
    for path in stale:
        path.write_text(texts[path])
    return 0


sys.exit(main())
