"""The recipes' commands for GitHub: `python3 -IB scripts/github COMMAND`, with JSON on stdin.

None reads or runs anything in the workspace. Each looks at what GitHub already has before it writes, so it can be run
again after a crash.
"""

import json
import sys

from fetching import sync
from notices import notice
from polling import poll
from publishing import comment, publish
from rest import Trouble

COMMANDS = {"sync": sync, "publish": publish, "comment": comment, "notice": notice, "poll": poll}
TRY_AGAIN = 75  # the exit code that asks Treadle to


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1] not in COMMANDS:
        sys.exit(f"Give one argument: {', '.join(COMMANDS)}.")
    try:
        COMMANDS[sys.argv[1]](json.load(sys.stdin))
    except Trouble as trouble:
        print(trouble, file=sys.stderr)
        sys.exit(TRY_AGAIN if trouble.may_pass else 1)


main()
