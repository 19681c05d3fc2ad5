"""What only SQLite's store must see to: its write-ahead log, a full disk, and which thread waits for a flush."""

import sqlite3
import threading
from contextlib import closing
from functools import partial

import pytest

from treadle.errors import NotFound, Unavailable
from treadle.store import cursors
from treadle.store.engine import disk
from treadle.store.engine.database import Store, Tx
from treadle.store.engine.sqlite import SQLite
from treadle.store.journal.reading import task_row
from treadle.store.queue import task_queue


async def test_a_brief_write_is_flushed_off_the_event_loop_before_it_is_answered(tmp_path):
    statements = []

    def brief(tx):
        tx.connection.set_trace_callback(lambda sql: statements.append((sql.split()[0], threading.get_ident())))
        cursors.put(tx, "brief", 1)
        return tx.one("PRAGMA synchronous")[0]

    with closing(Store(SQLite(tmp_path))) as store:
        await store.submit(partial(cursors.put, name="unflushed", value=1), flush=False)
        synchronous = await store.submit(brief, flush=True, is_brief=True)
        thread_of = dict(statements)

    assert synchronous == 2  # FULL
    assert thread_of["INSERT"] == threading.get_ident() != thread_of["COMMIT"]


async def test_a_brief_write_that_fills_the_disk_gives_its_turn_back(tmp_path):
    """SQLite has then ended the transaction by itself."""
    with closing(Store(SQLite(tmp_path))) as store:
        await store.write(cursors.put, "earlier", 1)
        await store.write(Tx.all, "PRAGMA max_page_count = 1")  # It takes the pages in use as the limit.

        with pytest.raises(Unavailable, match="Free some disk space"):
            await store.submit(partial(cursors.put, name="large", value="x" * 10**6), flush=True, is_brief=True)
        await store.write(cursors.put, "small", 1)

        assert [await store.read(cursors.get, name) for name in ("large", "small")] == [None, 1]


async def test_a_write_made_just_before_closing_lands(tmp_path):
    with closing(Store(SQLite(tmp_path))) as store:
        store.write(cursors.put, "last", 1)

    with closing(Store(SQLite(tmp_path))) as store:
        assert await store.read(cursors.get, "last") == 1


async def test_the_write_ahead_log_is_used_again_and_does_not_grow(tmp_path):
    with closing(Store(SQLite(tmp_path))) as store:
        for number in range(200):
            await store.submit(partial(cursors.put, name="large", value=f"{number:03}" * 70_000), flush=number % 2 == 0)

        assert (tmp_path / "treadle.db-wal").stat().st_size < 16 * 2**20  # Without checkpoints it would be 40 MB.


@pytest.mark.parametrize("then", ["nothing", "a write that changes nothing", "a refusal"])
async def test_the_log_stays_bounded_although_no_flushed_write_adds_to_it(tmp_path, then):
    """As when a webhook's deliveries count against its rate, and are then all repeats or all refused."""
    with closing(Store(SQLite(tmp_path))) as store:
        for number in range(600):
            await store.submit(partial(cursors.put, name="large", value=f"{number:03}" * 25_000), flush=False)
            if then == "a refusal":
                with pytest.raises(NotFound):
                    await store.write(task_row, "missing")
            elif then != "nothing":
                await store.write(cursors.forget, "missing")

        assert (tmp_path / "treadle.db-wal").stat().st_size < 24 * 2**20  # Without checkpoints it would be 45 MB.


async def test_the_log_is_never_begun_again_on_the_event_loop(tmp_path):
    """SQLite flushes the log's new header then, even in a commit that is not flushed."""

    def header():
        with (tmp_path / "treadle.db-wal").open("rb") as log:
            return log.read(32)

    on_the_loop, headers = 0, set()
    with closing(Store(SQLite(tmp_path))) as store:
        for number in range(600):
            before = header()
            write = store.submit(partial(cursors.put, name="n", value=f"{number:03}" * 10_000), flush=number % 3 == 0)
            if write.done():
                on_the_loop += 1
                assert header() == before
            headers.add(before)
            await write

    assert on_the_loop > 300 and len(headers) > 2


async def test_brief_processes_beside_an_idle_one_keep_the_log_bounded(tmp_path):
    with closing(SQLite(tmp_path)):
        for number in range(40):
            with closing(Store(SQLite(tmp_path))) as store:
                await store.write(task_queue.release, "nobody", "crash")
                await store.write(cursors.put, "large", f"{number:02}" * 500_000)

        assert (tmp_path / "treadle.db-wal").stat().st_size < 24 * 2**20


@pytest.mark.parametrize("held_up", [False, True])
async def test_a_log_that_is_larger_than_the_free_space_is_still_checkpointed(tmp_path, monkeypatch, held_up):
    monkeypatch.setattr(disk, "free_bytes", lambda folder: 2**20)

    async def write(store, times):
        for number in range(times):
            await store.submit(partial(cursors.put, name="n", value=f"{number:03}" * 10_000), flush=number % 3 == 0)

    with closing(Store(SQLite(tmp_path))) as store:
        if held_up:
            with closing(sqlite3.connect(tmp_path / "treadle.db", isolation_level=None)) as backup:
                backup.execute("BEGIN").execute("SELECT * FROM marks").fetchall()
                await write(store, 400)
                assert (tmp_path / "treadle.db-wal").stat().st_size > 12 * 2**20
        await write(store, 400)

        assert (tmp_path / "treadle.db-wal").stat().st_size < 8 * 2**20


async def test_no_checkpoint_is_begun_that_would_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda folder: 2**20)
    with closing(Store(SQLite(tmp_path))) as store:
        for number in range(100):
            await store.write(cursors.put, f"new-{number}", "x" * 100_000)

        assert (tmp_path / "treadle.db").stat().st_size < 2**20


async def test_the_first_change_to_an_empty_log_is_left_to_the_writer(tmp_path):
    def thread_of_a_change(tx):
        cursors.put(tx, "n", (cursors.get(tx, "n") or 0) + 1)
        return threading.current_thread().name

    SQLite(tmp_path).close()
    with closing(Store(engine := SQLite(tmp_path))) as store:
        await store.write(cursors.forget, "missing")
        opened = [await store.submit(thread_of_a_change, flush=False) for _ in range(2)]
        engine.give_back_space()
        emptied = [await store.submit(thread_of_a_change, flush=False) for _ in range(2)]

    assert opened == emptied == ["store-writer", threading.current_thread().name]
