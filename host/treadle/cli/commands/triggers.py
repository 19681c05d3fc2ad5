"""`treadle triggers`: what can start a task, what it would say, and firing or resuming one."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from treadle.cli.connecting import find_daemon
from treadle.cli.display.terminal import emit, emit_json, line, prose, say, table
from treadle.errors import TreadleError
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.config.triggers import Trigger
    from treadle.triggers.running import Triggers

T = TypeVar("T")


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def triggers(context: click.Context, as_json: bool) -> None:
    """List the webhooks, schedules, polls and file triggers."""
    if context.invoked_subcommand:
        return
    found = _described(context.obj)
    if as_json:
        emit_json(found)
    elif not found:
        say(f"There are no triggers. Add them in {line(str(context.obj.config))}/triggers.d.")
    else:
        table(("NAME", "KIND", "AGENT", "ON", "NEXT", "LAST"), map(_row, found))
        for trigger in found:
            for remark in _remarks(trigger):
                say(line(f"{trigger['name']}: {remark}"))


@triggers.command()
@click.argument("name")
@click.argument("file", required=False, type=click.File("rb"))
@click.option("--event", help="A webhook's event, such as issues.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def run(places: Places, name: str, file: BinaryIO | None, event: str | None, as_json: bool) -> None:
    """Fire a trigger now, and print the ids of its tasks.

    FILE is a webhook's payload (- reads stdin), or a file in a watched folder. A schedule or a poll needs none. The
    exit code is 1 if a poll's command fails.
    """
    name = name.removesuffix(".toml")
    fired = _fire(places, name, _input(places, name, file, event))
    if as_json:
        emit_json(fired)
    else:
        _show_fired(fired)
    if fired["error"]:
        raise SystemExit(1)


@triggers.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def resume(places: Places, name: str, as_json: bool) -> None:
    """Go on after `pause_after` has paused a trigger."""
    name, daemon = name.removesuffix(".toml"), find_daemon(places)
    trigger = daemon.post("triggers", name, "resume") if daemon else _here(places, lambda here: here.resume(name))
    if as_json:
        emit_json(trigger)
    else:
        say(line(f"{name} is no longer paused.") + ("" if trigger["enabled"] else " But it has enabled = false."))


@triggers.command()
@click.argument("name")
@click.argument("payload_file", required=False, type=click.File("rb"))
@click.option("--event", help="A webhook's event, such as issues, where the sender gives it in a header.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def render(places: Places, name: str, payload_file: BinaryIO | None, event: str | None, as_json: bool) -> None:
    """Show the prompt that a trigger would give, and run nothing.

    PAYLOAD_FILE is a webhook's body (- reads stdin), a poll's item, or the file that a watch trigger would see change.
    The exit code is 1 if the trigger's filter would pass over it.
    """
    from treadle.triggers import rendering

    trigger = _load(places, name)
    values = _sample(places, trigger, payload_file, event)
    accepted = rendering.render(trigger, values) is not None
    rendered = rendering.render(trigger.model_copy(update={"when": None}), values)
    assert rendered
    names = {"agent": trigger.agent, "key": rendered.key, "thread": rendered.thread}
    if as_json:
        emit_json({"accepted": accepted, **names, "prompt": rendered.prompt})
    else:
        emit(prose(rendered.prompt))
        say(line(", ".join(f"{field}: {value}" for field, value in names.items() if value)))
    if not accepted:
        hint = " Give the event with --event." if values.get("event") == "" and trigger.uses("event") else ""
        say(line(f"No task would start, as this is false: {trigger.when}") + hint)
        raise SystemExit(1)


def _described(places: Places) -> list[dict[str, Any]]:
    if daemon := find_daemon(places):
        return list(daemon.get("triggers")["items"])
    found = _here(places, lambda here: here.describe())
    if found:
        say("No daemon is running, so none of these fires. Start one with `treadle serve`.")
    return found


def _fire(places: Places, name: str, given: dict[str, Any]) -> dict[str, Any]:
    if daemon := find_daemon(places):
        return daemon.post("triggers", name, "run", body=given)
    from treadle.service.requests import TriggerInput

    fired = _here(places, lambda here: here.fire_now(name, TriggerInput(**given)))
    if fired["tasks"]:
        say("No daemon is running, so this waits in the queue. Start one with `treadle serve`.")
    return fired


def _here(places: Places, operation: Callable[[Triggers], Awaitable[T]]) -> T:
    """Do it in this process, there being no daemon."""
    import anyio

    from treadle.host import open_host
    from treadle.triggers.running import Triggers

    async def on_a_host() -> T:
        async with open_host(places, "visitor") as host:
            return await operation(Triggers(host.config, host.places, host.store, host.tasks))

    return anyio.run(on_a_host)


def _input(places: Places, name: str, file: BinaryIO | None, event: str | None) -> dict[str, Any]:
    """What FILE stands for depends on the trigger's kind."""
    if file is None:
        return {"event": event}
    trigger = _load(places, name)
    if trigger.kind == "webhook":
        return _sample(places, trigger, file, event)
    return {"event": event, "path": str(Path(file.name).absolute())}


def _show_fired(fired: dict[str, Any]) -> None:
    for task_id in dict.fromkeys(task["id"] for task in fired["tasks"]):
        emit(task_id)
    if fired["error"]:
        say(line(fired["error"]))
    elif fired["skipped"]:
        say(f'This was its first poll, and first = "skip", so the items found start nothing: {fired["skipped"]}.')
    elif not fired["tasks"]:
        say("No task was started: there is nothing new, or `when` is false.")


def _remarks(trigger: dict[str, Any]) -> list[str]:
    remarks = [trigger["error"]] if trigger["error"] else []
    if pause := trigger.get("pause"):
        remarks.append(
            f"paused since {pause['since']}, after {pause['after']} in a row did not end done. See "
            f"`treadle show {pause['last_task']}`, then `treadle triggers resume {trigger['name']}`."
        )
    if trigger.get("items_waiting"):
        remarks.append(f"items that wait for a task: {trigger['items_waiting']}.")
    return remarks


def _row(trigger: dict[str, Any]) -> list[str]:
    on = trigger["scheme"] or trigger["path"] or (trigger["schedule"] and "{schedule} {timezone}".format(**trigger))
    last = trigger["last_run"] and "{created_at} {id} {status}".format(**trigger["last_run"])
    upcoming = "off" if not trigger["enabled"] else "paused" if trigger.get("paused") else trigger["next_run"]
    return [line(cell or "-") for cell in (trigger["name"], trigger["kind"], trigger["agent"], on, upcoming, last)]


def _load(places: Places, name: str) -> Trigger:
    from treadle.config.folder import ConfigFolder, with_credentials
    from treadle.triggers.running import find_trigger

    name, environ = name.removesuffix(".toml"), with_credentials(places.config, os.environ)
    config = ConfigFolder(places.config, _with_stand_ins(places.config / f"triggers.d/{name}.toml", environ)).load()
    return find_trigger(config, places, name)


def _with_stand_ins(path: Path, environ: dict[str, str]) -> dict[str, str]:
    """The secret is usually the daemon's alone, and rendering has no use for it."""
    from treadle.config.files import read_toml
    from treadle.config.variables import VARIABLE

    secret = str(read_toml(path).get("secret")) if os.path.lexists(path) else ""
    return {match["name"]: "standin0" for match in VARIABLE.finditer(secret) if match["name"]} | environ


def _sample(places: Places, trigger: Trigger, file: BinaryIO | None, event: str | None) -> dict[str, Any]:
    from treadle.config.triggers import Cron, Poll, Watch, Webhook

    if isinstance(trigger, Cron):
        from treadle.triggers import schedules

        return schedules.variables(trigger, schedules.next_time(trigger, time.time()))
    if isinstance(trigger, Poll):
        from treadle.triggers import poll_output

        printed = file.read(poll_output.MAX_BYTES + 1).decode(errors="replace") if file else ""
        return {"item": next(iter(poll_output.read_items(printed).items.values()), {})}
    if isinstance(trigger, Watch):
        from treadle.runtime.effective_config import configured_path
        from treadle.triggers import watching

        return watching.variables(
            [Path(file.name).resolve() if file else configured_path(places, trigger.path) / "FILE"]
        )
    from treadle.triggers import senders

    assert isinstance(trigger, Webhook)
    body = file.read(trigger.max_body_bytes + 1) if file else b""
    if len(body) > trigger.max_body_bytes:
        raise TreadleError(
            f"The payload is over max_body_bytes, which is {trigger.max_body_bytes:,}. Use a smaller one."
        )
    delivery = senders.read(trigger, {"content-type": senders.FORM}, body)  # As `curl -d` would send it.
    return {"payload": delivery.payload, "event": event or delivery.event}
