"""The tables, as named migrations. Append new ones; never edit one that has been released."""

from __future__ import annotations

from treadle.core import clock
from treadle.errors import Unavailable
from treadle.store import search
from treadle.store.engine.database import Connection

# {serial} is the dialect's ever-rising integer primary key.
MIGRATIONS = {
    "001_journal_and_ledger": """
        CREATE TABLE tasks (
            n {serial}, id TEXT NOT NULL UNIQUE,
            agent TEXT NOT NULL, trigger_name TEXT, parent TEXT, payer TEXT NOT NULL, lane TEXT NOT NULL,
            task_key TEXT, prompt TEXT NOT NULL, workspace TEXT NOT NULL, model TEXT, budget TEXT NOT NULL,
            status TEXT NOT NULL, reason TEXT, verified INTEGER,
            steps BIGINT NOT NULL DEFAULT 0, tokens BIGINT NOT NULL DEFAULT 0, nano_usd BIGINT NOT NULL DEFAULT 0,
            estimated INTEGER NOT NULL DEFAULT 0,
            created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL, not_before DOUBLE PRECISION,
            seq BIGINT NOT NULL DEFAULT 0, generation BIGINT NOT NULL DEFAULT 0, attempt BIGINT NOT NULL DEFAULT 0,
            dispatched BIGINT NOT NULL DEFAULT 0, owner TEXT, pinned TEXT, cancelling INTEGER NOT NULL DEFAULT 0,
            result TEXT
        );
        CREATE INDEX tasks_by_status ON tasks (status, n);
        CREATE INDEX tasks_in_lane ON tasks (status, lane, not_before) WHERE status = 'queued';
        CREATE INDEX tasks_by_parent ON tasks (parent) WHERE parent IS NOT NULL;
        CREATE INDEX tasks_by_key ON tasks (task_key, status, n) WHERE task_key IS NOT NULL;
        CREATE INDEX tasks_by_pin ON tasks (pinned) WHERE pinned IS NOT NULL;
        CREATE INDEX tasks_by_trigger ON tasks (trigger_name, n) WHERE trigger_name IS NOT NULL;
        CREATE TABLE events (task BIGINT NOT NULL, seq BIGINT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (task, seq));
        CREATE TABLE reservations (
            task_id TEXT PRIMARY KEY, agent TEXT NOT NULL, trigger_name TEXT NOT NULL, model TEXT NOT NULL,
            nano_usd BIGINT NOT NULL
        );
        CREATE TABLE ledger (
            minute BIGINT NOT NULL, agent TEXT NOT NULL, trigger_name TEXT NOT NULL, model TEXT NOT NULL,
            calls BIGINT NOT NULL, tokens BIGINT NOT NULL, nano_usd BIGINT NOT NULL, estimated_nano_usd BIGINT NOT NULL,
            PRIMARY KEY (minute, agent, trigger_name, model)
        );
        CREATE TABLE approvals (
            id TEXT PRIMARY KEY, task_id TEXT NOT NULL, request TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION, decision TEXT, decided_by TEXT
        );
        CREATE INDEX approvals_open ON approvals (created_at) WHERE decision IS NULL;
        CREATE INDEX approvals_expiring ON approvals (expires_at) WHERE decision IS NULL;
        CREATE INDEX approvals_by_task ON approvals (task_id);
        CREATE TABLE deliveries (delivery TEXT PRIMARY KEY, task_id TEXT NOT NULL, at DOUBLE PRECISION NOT NULL);
        CREATE TABLE outbox (
            n {serial}, payload TEXT NOT NULL, created_at DOUBLE PRECISION NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0, not_before DOUBLE PRECISION NOT NULL DEFAULT 0
        );
        CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    "002_tasks_by_agent": "CREATE INDEX tasks_by_agent ON tasks (agent, n)",
    "003_unknown_writes": "ALTER TABLE tasks ADD COLUMN unknown_writes TEXT",
    # `hold` is why a queued task waits: the kind of its Held event, or 'key'. `queued_at` and `postponed_at` are the
    # clock's reading when `not_before` was set.
    "004_holds_and_keys": """
        ALTER TABLE tasks ADD COLUMN hold TEXT NOT NULL DEFAULT '';
        ALTER TABLE tasks ADD COLUMN queued_at DOUBLE PRECISION NOT NULL DEFAULT 0;
        ALTER TABLE outbox ADD COLUMN postponed_at DOUBLE PRECISION NOT NULL DEFAULT 0;
        UPDATE tasks SET queued_at = updated_at, hold = CASE
            WHEN reason IS NULL THEN '' WHEN reason IN ('daily_usd', 'delegate') THEN reason ELSE 'provider' END
            WHERE status = 'queued';
        INSERT INTO marks SELECT DISTINCT 'trigger_cap/' || trigger_name, '0' FROM tasks
            WHERE hold = 'daily_usd' AND trigger_name IS NOT NULL;
        UPDATE tasks SET hold = 'key', reason = 'key', not_before = NULL
            WHERE status = 'queued' AND task_key IS NOT NULL AND hold != 'delegate' AND (
                EXISTS (SELECT 1 FROM tasks o WHERE o.task_key = tasks.task_key AND o.status = 'running') OR
                EXISTS (SELECT 1 FROM tasks o
                    WHERE o.task_key = tasks.task_key AND o.status = 'queued' AND o.n < tasks.n) OR
                task_key != trigger_name || '/' AND
                EXISTS (SELECT 1 FROM tasks o WHERE o.task_key = tasks.task_key AND o.status = 'waiting'));
        DROP INDEX tasks_by_key;
        CREATE INDEX tasks_with_key ON tasks (task_key, status) WHERE task_key IS NOT NULL AND hold != 'key';
        CREATE INDEX tasks_behind_key ON tasks (task_key, n) WHERE hold = 'key';
        CREATE INDEX tasks_lacking_config ON tasks (reason, n) WHERE hold = 'config';
        CREATE INDEX tasks_by_queued_at ON tasks (status, queued_at) WHERE status = 'queued'
    """,
    # The ledger books a sub-agent's spend to the outermost agent. These count it for each agent below that one too.
    "005_delegated_spend": """
        CREATE TABLE sub_agents (task_id TEXT NOT NULL, agent TEXT NOT NULL, PRIMARY KEY (task_id, agent));
        CREATE TABLE delegated_spend (
            agent TEXT NOT NULL, minute BIGINT NOT NULL, nano_usd BIGINT NOT NULL, PRIMARY KEY (agent, minute)
        );
        INSERT INTO sub_agents
            SELECT id, agent FROM tasks WHERE agent != payer
            UNION SELECT t.id, p.agent FROM tasks t JOIN tasks p ON p.id = t.parent WHERE p.agent != t.payer
    """,
    "006_needs_and_fallbacks": """
        ALTER TABLE tasks ADD COLUMN need TEXT;
        ALTER TABLE tasks ADD COLUMN first_model TEXT
    """,
    "007_trials": """
        ALTER TABLE tasks ADD COLUMN is_trial INTEGER NOT NULL DEFAULT 0;
        UPDATE tasks SET is_trial = 1 WHERE trigger_name LIKE '%:%'
    """,
    "008_instructions": """
        CREATE TABLE instruction_versions (
            path TEXT NOT NULL, digest TEXT NOT NULL, standing TEXT NOT NULL, root TEXT NOT NULL,
            task_id TEXT, source TEXT, PRIMARY KEY (path, digest)
        );
        CREATE INDEX instruction_versions_by_root ON instruction_versions (root);
        CREATE INDEX instruction_versions_by_digest ON instruction_versions (digest, standing);
        CREATE TABLE write_windows (
            id TEXT PRIMARY KEY, task_id TEXT NOT NULL, owner TEXT NOT NULL, node TEXT NOT NULL, area TEXT NOT NULL,
            closed BIGINT NOT NULL
        );
        CREATE INDEX write_windows_by_closing ON write_windows (closed);
        CREATE TABLE written_folders (path TEXT PRIMARY KEY)
    """,
    "009_network": "ALTER TABLE tasks ADD COLUMN network TEXT",
    # To SQLite, a column of any type holds bytes as they are.
    "010_files_and_metadata": """
        ALTER TABLE tasks ADD COLUMN attachments TEXT;
        ALTER TABLE tasks ADD COLUMN files TEXT;
        ALTER TABLE tasks ADD COLUMN metadata TEXT;
        CREATE TABLE file_pieces (
            task_id TEXT NOT NULL, file_id TEXT NOT NULL, start BIGINT NOT NULL, body BYTEA NOT NULL,
            PRIMARY KEY (task_id, file_id, start)
        )
    """,
    # The last index keeps sleeping tasks, which may be many, out of the count of those that a cap holds.
    "011_questions_and_notes": """
        ALTER TABLE approvals ADD COLUMN answer TEXT;
        CREATE TABLE notes (
            n {serial}, agent TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL,
            task_id TEXT, edited_by TEXT, written_at DOUBLE PRECISION NOT NULL
        );
        CREATE INDEX notes_by_name ON notes (agent, name);
        CREATE INDEX tasks_under_cap ON tasks (status, hold) WHERE hold = 'daily_usd'
    """,
    "012_troubles_and_search": """
        ALTER TABLE tasks ADD COLUMN outage TEXT;
        UPDATE tasks SET outage = REPLACE(reason, 'provider: ', '') WHERE hold = 'provider';
        CREATE INDEX tasks_in_outage ON tasks (model) WHERE outage IS NOT NULL;
        CREATE INDEX tasks_failed ON tasks (status, updated_at)
            WHERE status = 'failed' AND parent IS NULL AND is_trial = 0;
        CREATE INDEX tasks_escalated ON tasks (status, updated_at)
            WHERE status = 'escalated' AND parent IS NULL AND is_trial = 0;
        CREATE TABLE task_words (task BIGINT PRIMARY KEY, words TEXT NOT NULL)
    """,
    "013_threads": """
        ALTER TABLE tasks ADD COLUMN thread TEXT;
        ALTER TABLE tasks ADD COLUMN events_waiting BIGINT NOT NULL DEFAULT 0;
        ALTER TABLE tasks ADD COLUMN turn_trigger TEXT;
        UPDATE tasks SET turn_trigger = trigger_name WHERE trigger_name IS NOT NULL;
        CREATE INDEX tasks_by_thread ON tasks (thread, agent, n) WHERE thread IS NOT NULL
    """,
    "014_instruction_texts": """
        CREATE TABLE instruction_texts (path TEXT PRIMARY KEY, digest TEXT NOT NULL, text TEXT NOT NULL)
    """,
    "015_poll_items": """
        CREATE TABLE poll_items (n {serial}, trigger_name TEXT NOT NULL, digest TEXT NOT NULL, due TEXT);
        CREATE UNIQUE INDEX poll_items_seen ON poll_items (trigger_name, digest);
        CREATE INDEX poll_items_due ON poll_items (trigger_name, n) WHERE due IS NOT NULL
    """,
    "016_tokens": """
        ALTER TABLE tasks ADD COLUMN submitted_by TEXT;
        CREATE TABLE tokens (
            id TEXT PRIMARY KEY, name TEXT NOT NULL, digest TEXT NOT NULL UNIQUE, salt TEXT NOT NULL,
            role TEXT NOT NULL, agents TEXT,
            created_at DOUBLE PRECISION NOT NULL, created_by TEXT NOT NULL, revoked_at DOUBLE PRECISION
        )
    """,
    "017_prefixes_and_queue_lengths": """
        CREATE TABLE prefix_parts (digest TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE prefix_uses (task BIGINT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (task, digest));
        CREATE INDEX prefix_uses_by_digest ON prefix_uses (digest);
        CREATE TABLE queue_lengths (lane TEXT PRIMARY KEY, tasks BIGINT NOT NULL);
        INSERT INTO queue_lengths
            SELECT lane, COUNT(*) FROM tasks WHERE status = 'queued' AND hold != 'wait' GROUP BY lane
    """,
    "018_snapshots": """
        CREATE TABLE snapshots (
            task BIGINT PRIMARY KEY, seq BIGINT NOT NULL, core_digest TEXT NOT NULL, body BYTEA NOT NULL
        )
    """,
    "019_unaccepted_instructions": """
        CREATE INDEX instruction_versions_unaccepted ON instruction_versions (path) WHERE standing = 'unaccepted'
    """,
}
# What SQL alone cannot fill in, done straight after the migration of the same name.
BACKFILLS = {"012_troubles_and_search": search.add_all}


def outstanding(connection: Connection, where: str) -> list[str]:
    """The names of the migrations that a database lacks. Raises Unavailable if a newer Treadle wrote it."""
    connection.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL)")
    applied = {row["name"] for row in connection.execute("SELECT name FROM migrations").fetchall()}
    if unknown := sorted(applied - MIGRATIONS.keys()):
        raise Unavailable(
            f"{where} was written by a newer Treadle (migration {unknown[0]}). Upgrade Treadle to open it."
        )
    return [name for name in MIGRATIONS if name not in applied]


def migrate(connection: Connection, names: list[str], serial: str) -> None:
    """Apply and record these migrations, in the caller's transaction."""
    for name in names:
        for statement in MIGRATIONS[name].format(serial=serial).split(";"):
            connection.execute(statement)
        if name in BACKFILLS:
            BACKFILLS[name](connection)
        connection.execute("INSERT INTO migrations VALUES (?, ?)", (name, clock.now()))
