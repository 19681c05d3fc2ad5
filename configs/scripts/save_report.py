"""A `finish` command that saves the task's result in REPORTS_DIR, named by its key."""

import json
import os
import sys
from pathlib import Path

task = json.load(sys.stdin)
folder = Path(os.environ["REPORTS_DIR"]).expanduser()
folder.mkdir(parents=True, exist_ok=True)
path = folder / f"{Path(task['key'] or task['id']).name}.md"
path.write_text(task["result"] + "\n", encoding="utf-8")
print(f"Saved {path}")
