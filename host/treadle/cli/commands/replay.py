"""`treadle replay`."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from treadle.cli.display.terminal import emit, emit_json, line, safe, style
from treadle.cli.display.wording import count
from treadle.cli.options import USD, filled
from treadle.errors import TreadleError
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.cli.hosting import LocalHost
    from treadle.replay.rerun import Report
    from treadle.replay.transcript import Recording

COLOURS = {"-": "red", "+": "green"}
STORY_LINES = 12


@click.command()
@click.argument("source", metavar="ID|FILE")
@click.option("--recorded-rules", is_flag=True, help="Use the gates and clipping on record, not today's config.")
@click.option("--live-tools", is_flag=True, help="Call today's read-only tools, and compare their results.")
@click.option("--allow", multiple=True, metavar="GLOB", help="With --live-tools: really run these writes too.")
@click.option("--workspace", metavar="DIR", callback=filled, help="With --live-tools.  [default: the recorded one]")
@click.option("--model", metavar="PROVIDER:MODEL", callback=filled, help="Ask this model; the recording answers it.")
@click.option("--max-usd", type=USD, help="With --model: the most to spend.  [default: the agent's]")
@click.option("--any-answer", is_flag=True, help="With --model: compare its calls, but not the words of its answer.")
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
@click.pass_obj
def replay(
    places: Places, source: str, recorded_rules: bool, live_tools: bool, allow: tuple[str, ...],
    workspace: str | None, model: str | None, max_usd: float | None, any_answer: bool, as_json: bool,
) -> None:  # fmt: skip
    """Run a recorded task again, and show where it diverges.

    Give a task's id, a file from `treadle log ID --jsonl`, or - for stdin. With no option this is offline and free,
    and changes nothing. Exits 1 on a divergence.
    """
    import anyio

    from treadle.replay.rerun import rerun
    from treadle.replay.rules import todays

    _needs("--live-tools", live_tools, "--allow and --workspace", bool(allow or workspace))
    _needs("--model", bool(model), "--max-usd and --any-answer", max_usd is not None or any_answer)
    recording = load_recording(places, source)
    rules = None if recorded_rules else todays(places, recording.task, os.environ)
    if live_tools or model:
        from treadle.cli.hosting import hosting
        from treadle.replay.live import rerun_live

        with hosting(places, "foreground") as local:
            if live_tools:
                config, supervisor = local.host.config, local.host.supervisor
                report = local.call(rerun_live, config, places, supervisor, recording, rules, workspace, allow)
            else:
                report = local.call(rerun, recording, rules)
            if model:
                _compare(local, report, model, max_usd, any_answer)
    else:
        report = anyio.run(rerun, recording, rules)
    _print(report, places.config if rules else None, recorded_rules, as_json)
    sys.exit(1 if report.divergence else 0)


def _needs(option: str, given: bool, dependants: str, used: bool) -> None:
    if used and not given:
        raise click.UsageError(f"{dependants} go with {option}")


def _compare(local: LocalHost, report: Report, model: str, max_usd: float | None, any_answer: bool) -> None:
    """Ask another model, and add what it does to the report."""
    from treadle.replay.compare_model import compare_with_model

    if report.divergence:
        report.notes.append(f"{model} was not asked, since the recorded model's run diverges already.")
        return
    host = local.host
    local.call(
        compare_with_model,
        host.world_services,
        host.tasks,
        host.runner,
        host.owner.id,
        report,
        model,
        max_usd,
        any_answer,
    )


def _print(report: Report, rules_from: Path | None, recorded_rules: bool, as_json: bool) -> None:
    """`rules_from` is the config folder whose rules were used, if the recording's were not."""
    if as_json:
        emit_json(report.as_json() | {"rules": "today" if rules_from else "recorded"})
    elif rules_from:
        _show(report, f"today's, from {rules_from}")
    else:
        _show(
            report, "as recorded" if recorded_rules else "as recorded, since this machine has no config for the agent"
        )


def load_recording(places: Places, source: str) -> Recording:
    from treadle.cli.connecting import connect
    from treadle.replay import transcript

    if source == "-":
        return transcript.read(sys.stdin.buffer, "stdin")
    if re.fullmatch("[0-9a-fA-F]{1,16}", source) and not Path(source).is_file():
        with connect(places) as client:
            return transcript.parse("\n".join(client.events(source, whole=True)), f"task {source}")
    try:
        with Path(source).open("rb") as file:
            return transcript.read(file, source)
    except OSError as error:
        raise TreadleError(f"Cannot read {source}: {error.strerror}. Give a transcript or a task's id.") from None


def _show(report: Report, rules: str) -> None:
    from treadle.replay.divergence import call_line

    end, found = report.recording.end, report.divergence
    emit(f"Task {line(end.task.id)}, recorded from {line(end.prepared.model.name) if end.prepared else 'no model'}")
    emit(f"Gates and clipping: {line(rules)}")
    emit(f"\n> {line(end.task.prompt, 200)}")
    for text in _story(report):
        emit(style(line(text, 160), dim=text.startswith(("←", "("))))
    emit()
    if found:
        about = f": {line(call_line(found.call))}" if found.call else ""
        emit(style(f"Diverged at step {found.step} (event {found.seq}){about}", "red", bold=True))
        for text in found.diff():
            emit(style(safe(text), COLOURS.get(text[0])))
    else:
        emit(style(f"No divergence in {count(report.steps, 'step')}.", "green", bold=True))
    if asked := report.asked:
        emit(f"Asked {line(asked['model'])} as task {asked['id']}, for ${asked['usage']['usd']:.4f}.")
    for note in report.notes:
        emit(line(note))


def _story(report: Report) -> list[str]:
    """The last few steps that went as recorded."""
    from treadle.core import events as ev
    from treadle.replay.divergence import call_line, describe

    lines, step = [], 0
    for entry in report.recording.entries[: report.divergence.seq - 1 if report.divergence else None]:
        match event := entry.event:
            case ev.ModelReplied(reply=reply):
                step += 1
                lines += [f"{step}. {text}" for text in [*map(call_line, reply.calls)] or [reply.text]]
            case ev.ToolFinished():
                lines.append(f"← {event.result.text}")
            case ev.Resumed(message=str()):
                lines.append(f"> {event.message}")
            case ev.EventArrived():
                lines.append(f"> {event.prompt}")
            case ev.Checked() | ev.Compacted() | ev.FellBack() | ev.Stopped():
                lines.append(f"({describe(event)[0]})")
    return lines if len(lines) <= STORY_LINES else ["…", *lines[-STORY_LINES:]]
