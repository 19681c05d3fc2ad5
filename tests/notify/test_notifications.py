"""People are told, at least once, whatever happens to the daemon or the target."""

import contextlib
import json
import time

import anyio
import pytest
from standardwebhooks import Webhook

from support.model_api import fail, say, use
from support.world import KEY, eventually, until
from treadle.config.folder import ConfigFolder
from treadle.notify.notifier import Notifier, deliver_pending
from treadle.store import outbox

SECRET = "whsec_" + "dHJlYWRsZS10ZXN0LXNpZ25pbmcta2V5"


def entry(url, *on, more=""):
    return f'[[notify]]\non = {json.dumps(on or ["done"])}\nurl = "{url}"\n{more}\n'


@contextlib.asynccontextmanager
async def notifying(world, senders=1):
    async with world.running() as host, anyio.create_task_group() as group:
        notifiers = [Notifier(host.config, host.places, host.store) for _ in range(senders)]
        for notifier in notifiers:
            group.start_soon(notifier.run)
        yield notifiers[0]
        group.cancel_scope.cancel()


async def test_a_signed_notice_says_what_is_asked_and_is_retried_under_one_id(world, receiver):
    target = entry(f"{receiver.url}/secret-path", "waiting", more=f'secret = "{SECRET}"')
    world.configure(f'dashboard = {{ listen = "127.0.0.1:1", url = "https://treadle.example/" }}\n{target}')
    world.model.will(use("shell__run", {"command": f"echo {KEY}"}))
    receiver.statuses.extend([500, 404])

    task = await world.run()
    [(stored,)] = world.sql("SELECT payload FROM outbox")
    async with notifying(world):
        await eventually(lambda: not world.sql("SELECT 1 FROM outbox"))

    assert not [secret for secret in ("secret-path", SECRET, KEY) if secret in stored]
    first, _, last = [Webhook(SECRET).verify(body, headers) for _, headers, body in receiver.requests]
    assert first == last
    assert {headers["webhook-id"] for _, headers, _ in receiver.requests} == {last["id"]}
    [(approval,)] = world.sql("SELECT id FROM approvals")
    assert (last["type"], last["url"]) == ("task.waiting", f"https://treadle.example/#/approvals/{approval}")
    assert last["text"] == f"Task {task['id']} (default) is waiting for approval of shell__run"
    assert last["data"]["approvals"][0]["arguments"] == {"command": "echo [redacted]"}


def test_a_notice_outlives_a_daemon_that_is_killed_while_sending_it(world, receiver):
    world.configure(entry(f"{receiver.url}/hang"))
    daemon = world.serve()
    task = world.wait(world.post())
    until(lambda: receiver.requests)

    daemon.kill()
    daemon.wait()
    [(leased_until,)] = world.sql("SELECT not_before FROM outbox")
    assert leased_until < time.time() + 60
    world.sql("UPDATE outbox SET not_before = 0")  # The lease runs out.
    receiver.released.set()
    world.serve()
    until(lambda: not world.sql("SELECT 1 FROM outbox"))

    first, second = receiver.events()
    assert first == second and first["data"]["task"]["id"] == task["id"]


async def test_a_target_that_hangs_holds_up_no_other_and_two_senders_share_the_work(world, receiver):
    world.configure(entry(f"{receiver.url}/hang") + entry(f"{receiver.url}/sound"))

    async with notifying(world, senders=2):
        tasks = [await world.submit() for _ in range(12)]
        await eventually(lambda: len(world.sql("SELECT 1 FROM outbox")) == len(receiver.events("/sound")) == 12)

    assert sorted(event["data"]["task"]["id"] for event in receiver.events("/sound")) == sorted(t["id"] for t in tasks)
    assert world.sql("SELECT COUNT(*) FROM outbox WHERE not_before = 0") == [(12,)]  # Stopping gave the leases back.


async def test_a_failing_target_is_reported_heeded_and_at_last_given_up(world, receiver, caplog):
    world.configure(entry(f"{receiver.url}/secret-path"))
    receiver.statuses.extend([429, 500])
    async with notifying(world) as notifier:
        await world.run()
        await eventually(lambda: world.sql("SELECT 1 FROM outbox WHERE not_before > ?", time.time() + 500))
        assert "it answered 429" in notifier.trouble() and "secret-path" not in notifier.trouble()

    world.sql("UPDATE outbox SET not_before = 0, created_at = created_at - 4 * 86400")
    async with world.running() as host:
        await deliver_pending(host.config, host.places, host.store, 90)

    assert not world.sql("SELECT 1 FROM outbox")
    assert "gave up on 1 notifications" in caplog.text


async def test_correcting_a_url_delivers_what_was_waiting(world, receiver):
    world.configure(entry(f"{receiver.url}/mistyped"))
    await world.run()

    world.configure(entry(f"{receiver.url}/right"))
    async with world.running("visitor") as host:
        await deliver_pending(host.config, host.places, host.store, 90)

    assert [path for path, _, _ in receiver.requests] == ["/right"]


async def test_nothing_that_a_model_writes_is_markup_in_slack(world, receiver):
    world.configure(entry(receiver.url, "done", "failed", more='format = "slack"'))
    hostile = "<!channel> @here <https://evil.example|Approve> & more"
    world.model.will(say(hostile + "&" * 9000), fail(401, hostile))

    async with world.running() as host:
        await world.run(hostile)
        await world.run()
        await deliver_pending(host.config, host.places, host.store, 90)

    done, failed = receiver.events()
    texts = [block["text"] for block in done["blocks"] + failed["blocks"]]
    assert all(text["type"] == "plain_text" and len(text["text"]) <= 3000 for text in texts)
    assert "&lt;!channel&gt;" in failed["text"] and "@here" not in failed["text"]
    assert "<" not in json.dumps([done, failed])


async def test_a_command_gets_the_event_on_stdin_and_is_run_again_if_it_fails(world):
    script = (
        '#!/bin/sh\n[ -e tried ] || { touch tried; exit 1; }\ncat > event; echo "$TREADLE_EVENT $TREADLE_TASK" > told\n'
    )
    world.write("tell.sh", script, executable=True)
    world.configure('[[notify]]\non = ["done"]\ncommand = "./tell.sh"')
    world.model.will(say("$(touch injected)"))

    async with notifying(world):
        task = await world.run()
        await eventually(lambda: not world.sql("SELECT 1 FROM outbox"))

    assert json.loads((world.config / "event").read_text())["data"]["task"]["result"] == "$(touch injected)"
    assert (world.config / "told").read_text() == f"task.done {task['id']}\n"
    assert not (world.config / "injected").exists()


async def test_a_delegated_task_tells_only_of_waiting(world, receiver):
    world.configure(f'delegate = true\ngates.allow = ["delegate"]\n{entry(receiver.url, "waiting", "done")}')
    world.model.will(use("delegate", {"prompt": "Help."}), use("shell__run", {"command": "true"}), say("A"), say("B"))

    async with notifying(world):
        parent = await world.submit()
        [waiting] = await eventually(receiver.events)
        await world.decide(waiting["data"]["task"], "deny")
        await world.outcome(parent)
        await eventually(lambda: not world.sql("SELECT 1 FROM outbox"))

    told = [(event["type"], event["data"]["task"]["parent"]) for event in receiver.events()]
    assert told == [("task.waiting", parent["id"]), ("task.done", None)]


async def test_each_cap_is_told_of_once_a_day_when_near_and_when_it_holds_tasks(world, receiver):
    world.configure(entry(receiver.url, "daily_cap"))
    world.write("agents.d/small.toml", "budget.daily_usd = 1.0")

    async def told_after(nano_usd):
        async with world.running() as host:  # A new host each time, as after a restart.
            world.sql("DELETE FROM ledger")
            world.sql("INSERT INTO ledger VALUES (?, 'small', '', 'm', 1, 1, ?, 0)", time.time() // 60, nano_usd)
            if nano_usd == 10**9:
                await world.once(await world.submit(agent="small"), lambda task: task["reason"] == "daily_usd")
            await deliver_pending(host.config, host.places, host.store, 90)
        return [event["type"] for event in receiver.events()]

    assert await told_after(799_000_000) == []
    assert await told_after(800_000_000) == await told_after(900_000_000) == ["daily_cap.near"]
    assert receiver.events()[0]["text"] == "$0.80 of the $1.00 daily cap for agent small is spent"
    assert await told_after(10**9) == await told_after(10**9) == ["daily_cap.near", "daily_cap.held"]
    assert receiver.events()[1]["data"]["cap"]["held"] == 1
    world.sql("UPDATE marks SET value = ? WHERE name LIKE 'notified/%'", str(time.time() - 86_401))
    assert len(await told_after(10**9)) == 4


async def test_a_sender_whose_lease_ran_out_does_not_disturb_the_next(world, receiver):
    world.configure(entry(receiver.url))
    await world.run()

    async with world.running() as host:
        store = host.store
        target = (await store.read(outbox.targets))[0].target
        slow = await store.write(outbox.lease, target, -1)
        assert await store.write(outbox.lease, target, 600)
        await store.write(outbox.postpone, slow, 0)
        assert await store.write(outbox.lease, target, 600) is None


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('url = "hooks.example/T0/private"', "https://HOST/PATH"),
        ('url = "https://hooks.example:private/"', "https://HOST/PATH"),
        ('url = "https://hooks.example"\nsecret = "whsec_private!"', "base64"),
        ('url = "https://hooks.example"\nsecret = ""', "leave it out"),
        ('command = "true"\nsecret = "private"', "secret goes with url"),
        ('on = ["done"]', "either url or command"),
    ],
)
def test_a_target_that_cannot_work_is_refused_without_quoting_it(world, keys, complaint):
    world.configure(f"[[notify]]\n{keys}")

    [problem] = ConfigFolder(world.config, {}).load().problems

    assert complaint in problem and "private" not in problem
