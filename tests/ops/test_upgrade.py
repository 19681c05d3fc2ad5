"""The config folder and the scripts of the first release get the answers that they got from it.

Its recipes are run to their ends in tests/triggers/test_recipes.py.
"""

import json
from fnmatch import fnmatchcase

from support.first_release import RELEASED, answers_to_the_scripts

# Only the type of these must stay: words for people, and what depends on the process or on the length of the prompt.
FREE = (
    *("*.error", "*.description", "*.version", "*.pid", "*--max-steps 2 *.result"),
    *("*.usage.tokens", "*.usage.usd", "*accounting.*", "*/v1/spend.*.usd", "*/v1/spend.*.tokens", "*.spend.usd"),
    "*.left_usd",
)
# docs/upgrading.md gives these new defaults.
ANNOUNCED = {("budget.steps", 50, 250), ("budget.tokens", 2_000_000, 30_000_000)}


def differences(then, now, path):
    """Fields may be added, and so may the members of a list of named things."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} has gone"
            else:
                yield from differences(value, now[key], f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list):
        yield from differences(_keyed(then), _keyed(now), path)
    elif not _is_as_it_was(path, then, now):
        yield f"{path} was {then!r}, and is {now!r}"


def _is_as_it_was(path, then, now):
    if any(fnmatchcase(path, pattern) for pattern in FREE):
        return _kind(then) == _kind(now)
    return then == now or any(path.endswith(key) and (then, now) == (old, new) for key, old, new in ANNOUNCED)


def _keyed(items):
    if items and all(isinstance(item, dict) and "name" in item for item in items):
        return {item["name"]: item for item in items}
    return {"length": len(items), **dict(enumerate(items))}


def _kind(value):
    return float if type(value) is int else type(value)


def test_the_first_releases_config_and_scripts_behave_as_they_did(world):
    then = json.loads(RELEASED.with_name("answers-format-1.json").read_text())

    now = answers_to_the_scripts(world)

    changed = "\n".join(differences(then, now, ""))
    assert not changed, changed
