"""`treadle run`, `submit` and `resume`."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from treadle.cli import options, request_options
from treadle.cli.connecting import find_daemon
from treadle.cli.display.narration import note, warning
from treadle.cli.display.outcome import conclude, events_held_up
from treadle.cli.display.progress import Progress
from treadle.cli.display.questions import can_ask
from treadle.cli.display.terminal import emit, emit_json, say
from treadle.cli.display.wording import command, standing
from treadle.cli.following import follow
from treadle.client.route_client import RouteClient
from treadle.client.transport import Json
from treadle.client.waiting import open_approvals
from treadle.errors import TreadleError
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.cli.hosting import LocalHost
    from treadle.service.tasks import Origin

prompt_argument = click.argument("prompt", callback=options.prompt_text)


@click.command()
@prompt_argument
@options.foreground
@request_options.extras
@options.as_json
@click.pass_obj
def run(
    places: Places, /, workspace: str | None, allow: tuple[str, ...], verify: str | None, as_json: bool, **new: Any
) -> int:
    """Run one task here, with or without a daemon.

    A PROMPT of - is read from stdin. The result goes to stdout, and progress to stderr.
    """

    def begin(client: RouteClient) -> tuple[Json, int]:
        task = client.post("tasks", body=new)
        say(note(f"task {task['id']} in {task['workspace']}"))
        warn_of_no_config(places)
        return task, 0

    return _in_foreground(places, begin, as_json, origin(workspace, allow, verify))


@click.command()
@prompt_argument
@options.agent
@options.model
@options.budget
@request_options.workspace
@request_options.extras
@click.option("--thread", metavar="NAME", callback=options.filled, help="Go on with the task of this thread.")
@click.option("--wait", is_flag=True, help="Follow the task, and print its result.")
@click.option("--idempotency-key", metavar="KEY", callback=options.filled, help="The same key gives the same task.")
@options.as_json
@click.pass_obj
def submit(places: Places, /, wait: bool, idempotency_key: str | None, as_json: bool, **new: Any) -> int:
    """Give the daemon a task, and print its id.

    A PROMPT of - is read from stdin.
    """
    if idempotency_key and not idempotency_key.isprintable():
        raise TreadleError("--idempotency-key must be one line of printable text.")
    if not (daemon := find_daemon(places)):
        raise TreadleError(
            f"No daemon is listening on {places.socket}. Start one with `treadle serve`, or use `treadle run`."
        )
    task = daemon.post_once("tasks", body=new, idempotency_key=idempotency_key)
    if wait:
        say(note(f"task {task['id']}"))
        return _wait_for(daemon, task, task["events"] if task.get("events_waiting") else 0, as_json)
    if as_json:
        emit_json(task)
    else:
        emit(task["id"])
        for text in events_held_up(task):
            say(f"{text} See why: {command('show', task['id'])}")
    return 0


@click.command()
@options.task_id
@click.option("--message", "-m", metavar="TEXT", callback=options.prompt_text, help="A follow-up; - reads stdin.")
@options.budget
@click.option("--run-again", flag_value=True, default=None, help="Run again a setup or finish of unknown outcome.")
@click.option("--wait", is_flag=True, help="With a daemon: follow the task, and print its result.")
@options.as_json
@click.pass_obj
def resume(places: Places, /, task_id: str, wait: bool, as_json: bool, **request: Any) -> int:
    """Go on with a task, with new totals or a follow-up.

    A daemon takes the task if there is one. Otherwise it runs here.
    """

    def begin(client: RouteClient) -> tuple[Json, int]:
        before = client.get("tasks", task_id)
        given = {key: value for key, value in request.items() if value is not None}  # The daemon may be older.
        return client.post_once("tasks", before["id"], "resume", body=given), before["events"]

    if not (daemon := find_daemon(places)):
        return _in_foreground(places, begin, as_json)
    task, after = begin(daemon)
    if wait:
        return _wait_for(daemon, task, after, as_json)
    if as_json:
        emit_json(task)
    else:
        emit(task["id"])
        say(f"The task is {standing(task)}. To watch it: {command('log', task['id'], '--follow')}")
    return 0


def origin(workspace: str | None, allow: tuple[str, ...], verify: str | None) -> Origin:
    from treadle.service.tasks import Origin

    try:
        here = os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        raise TreadleError("The current folder no longer exists. Change to one that does.") from None
    workspace = workspace and os.path.expanduser(workspace)  # noqa: PTH111 - leaves an unknown user as it is
    if not workspace and here != here.encode(errors="replace").decode():
        raise TreadleError(f"The name of the folder {here} is not UTF-8. Rename it, or give --workspace.")
    return Origin(
        workspace=workspace, default_workspace=here, at_terminal=can_ask(), allow=allow, verify_command=verify
    )


def warn_of_no_config(places: Places) -> None:
    """The folder may be absent, but a slip in typing its name would shed every gate and cap in it."""
    if "config" in click.get_current_context().meta["treadle.places"] and not places.config.is_dir():
        say(warning(f"there is no config folder {places.config}, so the defaults apply"))


@contextmanager
def foreground(places: Places, origin: Origin | None) -> Iterator[LocalHost]:
    """A host that runs what it is given. SIGTERM and SIGHUP raise SystemExit, so that leaving it records the cut."""
    from treadle.cli.hosting import hosting

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    watched = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.getsignal(each) for each in (signal.SIGINT, *watched)}
    try:
        for each in watched:
            signal.signal(each, leave)
        with hosting(places, "foreground", origin) as local:
            for problem in (*local.host.config.now.servers.problems, *local.host.config.now.slips):
                say(warning(local.records.redact(problem)))
            try:
                yield local
            finally:
                for each in before:  # Winding down is brief, and a second signal would orphan the servers.
                    signal.signal(each, lambda *_: None)
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _in_foreground(
    places: Places, begin: Callable[[RouteClient], tuple[Json, int]], as_json: bool, origin: Origin | None = None
) -> int:
    """`begin` submits or resumes the task, and gives it with the number of events that it had before."""
    from treadle.cli.hosting import hosting

    progress, task = Progress(), None
    try:
        with foreground(places, origin) as local:
            local.records.write = progress.aside
            task, after = begin(local.client)
            progress.usage = task["usage"]
            task = follow(local.client, task["id"], after, progress, can_ask())
            approvals = open_approvals(local.client, task)
            local.notify()
    except (KeyboardInterrupt, SystemExit):
        if not task:
            raise
        with hosting(places, "visitor") as local:
            task = local.client.get("tasks", task["id"])
            approvals = open_approvals(local.client, task)
            local.notify()
    progress.flush()
    return conclude(task, approvals, progress, as_json)


def _wait_for(daemon: RouteClient, task: Json, after: int, as_json: bool) -> int:
    progress = Progress()
    if after:
        progress.usage = task["usage"]
    try:
        task = follow(daemon, task["id"], after, progress)
    except KeyboardInterrupt:
        say(f"The task goes on. To stop it: {command('cancel', task['id'])}")
        raise
    return conclude(task, open_approvals(daemon, task), progress, as_json)
