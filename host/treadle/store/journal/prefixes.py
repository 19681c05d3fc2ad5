"""A system prompt or a list of tools is stored once, however many tasks have it.

The stored `task_prepared` begins with the digests of those fields, and reading puts the fields back. So no reader of a
journal sees any of this, and a transcript is whole.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable

from treadle.core import events as ev
from treadle.store.engine.database import Tx

SHARED_FIELDS = ("system", "tools", "deferred")
_OPENING = '{"prefix":'
_LOST = '{"type":"task_prepared","error":"its stored prefix is missing"}'  # No event, so the journal reads as damaged.


def stored_form(tx: Tx, task_n: int, event: ev.TaskPrepared) -> str:
    """Store what the event may share with others, and return the rest of its JSON."""
    digests = [_store(tx, task_n, event.model_dump_json(include={field})[1:-1]) for field in SHARED_FIELDS]
    return f"{_OPENING}{json.dumps(digests)},{event.model_dump_json(exclude=set(SHARED_FIELDS))[1:]}"


def _store(tx: Tx, task_n: int, part: str) -> str:
    digest = hashlib.sha256(part.encode()).hexdigest()
    if not tx.one("SELECT 1 FROM prefix_parts WHERE digest = ?", digest):
        tx.run("INSERT INTO prefix_parts VALUES (?, ?)", digest, part)
    tx.run("INSERT INTO prefix_uses VALUES (?, ?) ON CONFLICT DO NOTHING", task_n, digest)
    return digest


def whole(body: str, part_of: Callable[[str], str | None]) -> str:
    """Any stored event as it was appended. `part_of` looks up a digest."""
    if not body.startswith(_OPENING):
        return body
    digests, _, rest = body.removeprefix(_OPENING).partition("],")
    try:
        parts = [part_of(digest) for digest in json.loads(f"{digests}]")]
    except ValueError:
        return _LOST
    return _LOST if None in parts else f"{{{rest[:-1]},{','.join(filter(None, parts))}}}"


def part(tx: Tx, digest: str) -> str | None:
    record = tx.one("SELECT body FROM prefix_parts WHERE digest = ?", digest)
    return str(record["body"]) if record else None


def release(tx: Tx, task_n: int) -> None:
    """For a task that is being deleted: the parts that no other task has go with it."""
    used = tx.all("SELECT digest FROM prefix_uses WHERE task = ?", task_n)
    tx.run("DELETE FROM prefix_uses WHERE task = ?", task_n)
    for digest in (record["digest"] for record in used):
        if not tx.one("SELECT 1 FROM prefix_uses WHERE digest = ? LIMIT 1", digest):
            tx.run("DELETE FROM prefix_parts WHERE digest = ?", digest)
