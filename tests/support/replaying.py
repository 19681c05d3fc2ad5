"""Holding every journal that a test leaves behind to the promise that it replays."""

import asyncio
import contextlib
import json
import sqlite3
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
from click.testing import CliRunner

from treadle.cli.main import treadle
from treadle.core.state import fold
from treadle.replay.rerun import rerun
from treadle.replay.transcript import parse
from treadle.store.journal import prefixes, snapshots


def assert_all_replay(world):
    """Replays every task in the world's state folder under its recorded rules. Returns how many there were."""
    recordings = [parse(text, f"task {task}") for task, text in transcripts(world.state).items()]

    async def replay_all():
        return [await rerun(recording) for recording in recordings]

    with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
        reports = thread.submit(asyncio.run, replay_all()).result() if recordings else []
    for report in reports:
        story = " ".join(f"{entry.seq}:{entry.event.type}" for entry in report.recording.entries[-200:])
        assert not (found := report.divergence), "\n".join(
            [f"task {report.recording.task.id} diverges at event {found.seq} of {story}", *found.diff()]
        )
    for recording in recordings:
        assert_survives_as_a_snapshot([entry.event for entry in recording.entries])
    return len(reports)


def assert_survives_as_a_snapshot(events):
    """So that a new part of the state which JSON would change fails in the tests of its own feature."""
    snapshot = snapshots.Snapshot(fold(events), len(events), events[-1])
    assert snapshots.decoded(snapshots.encoded(snapshot)) == snapshot


def transcripts(state):
    """By task id. Read from the database itself, since opening a host would reap what a test left running."""
    path, found = state / "treadle.db", defaultdict(str)
    if not path.is_file():
        return found
    sql = "SELECT id, events.seq, body FROM events JOIN tasks ON n = task ORDER BY n, events.seq"
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'events'").fetchall():
            return found
        migrated = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'prefix_parts'").fetchall()
        parts = dict(database.execute("SELECT * FROM prefix_parts")) if migrated else {}
        for task, seq, body in database.execute(sql):
            event = {"seq": seq, **json.loads(prefixes.whole(body, parts.get))}
            output = event.get("clipped") and state / "outputs" / task / f"{event['clipped']['id']}.txt"
            if output and output.is_file() and output.stat().st_size <= 2**20:
                event["whole"] = output.read_bytes().decode()
            found[task] += json.dumps(event) + "\n"
    return found


def recording_of(world, task):
    return parse(transcripts(world.state)[task["id"]], "the transcript")


async def in_process(world, *arguments, stdin=None):
    """Runs a `treadle` command without the cost of a new interpreter. Gives click's result."""
    return await anyio.to_thread.run_sync(lambda: CliRunner().invoke(treadle, arguments, stdin, world.env, False))
