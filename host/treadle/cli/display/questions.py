"""Showing an approval to a person, and asking them in place."""

from __future__ import annotations

import itertools
import json
import re
import sys
import termios
from typing import Any

from treadle.cli.display.narration import note, warning
from treadle.cli.display.terminal import columns, line, safe, say, style, width
from treadle.cli.display.wording import count, relative
from treadle.client.route_client import RouteClient
from treadle.client.transport import Json
from treadle.errors import Conflict, TreadleError, Unavailable

MOST_BLANK_LINES = 3
SCREENFUL = 20
_BLANK = "\\s\u2800"  # The last is an empty braille cell.
_GAP, _BLANKS = re.compile(f"[{_BLANK}]{{12,}}"), re.compile(f"[{_BLANK}]*")
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
YES, NO, ALWAYS = ("y", "yes"), ("n", "no"), ("a", "always")


def can_ask() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def ask(client: RouteClient, approval: Json) -> None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed ahead was no answer to this.
    shown = card(approval)
    say("\n".join(["", *shown]))
    if len(shown) > SCREENFUL:
        say(warning(f"this request takes {len(shown)} lines; scroll up to read all of it"))
    while True:
        try:
            if question := approval.get("question"):
                client.post("approvals", approval["id"], "answer", body={"text": _answer(question["choices"])})
            else:
                client.post("approvals", approval["id"], body=_decision(approval))
            return say()
        except Conflict as error:  # Someone else has decided, or it has expired.
            return say(note(str(error)))
        except Unavailable:
            raise
        except TreadleError as error:
            say(warning(str(error)))


def card(approval: Json) -> list[str]:
    """All that a person needs in order to decide. Each row of the preview has a bar, so none can pass for ours."""
    when = f"asked {relative(approval['created_at'])}"
    when += f" · expires {relative(approval['expires_at'])}" if approval["expires_at"] else ""
    preview = approval["preview"] or json.dumps(approval["arguments"], indent=2, ensure_ascii=False)
    noun = "question" if approval.get("question") else "approval"
    bar, diff = style("│ ", "yellow"), preview.startswith("--- ")
    return [
        f"{style('?', 'yellow', bold=True)} {_headline(approval)}",
        *(
            bar + style(row, DIFF_COLOURS.get(text[:1]) if diff else None)
            for text in _visible(preview)
            for row in _rows(text)
        ),
        *(bar + style(f"  {text}", "cyan") for text in _what_to_give(approval)),
        style(f"  {noun} {approval['id']} · task {approval['task_id']} · {when}", dim=True),
    ]


def _headline(approval: Json) -> str:
    if approval.get("question"):
        return style("The agent asks", bold=True)
    wants = "asks a question" if approval["form"] else "needs approval"
    return f"{style(line(approval['tool']), bold=True)} {wants}: {line(approval['reason'])}"


def _what_to_give(approval: Json) -> list[str]:
    """A question's choices, or a form's fields."""
    if question := approval.get("question"):
        choices = question["choices"]
        marks = [f"{number}." for number in _numbered(choices)] or ["-"] * len(choices)
        return [f"{mark} {line(choice)}" for mark, choice in zip(marks, choices, strict=True)]
    return [_label(name, field) for name, field in (approval["form"] or {}).get("properties", {}).items()]


def _numbered(choices: list[str]) -> dict[str, str]:
    """Empty if a choice begins with a digit, since a number that was typed could then mean either."""
    if any(choice[:1].isdigit() for choice in choices):
        return {}
    return {str(number): choice for number, choice in enumerate(choices, 1)}


def _answer(choices: list[str]) -> str:
    numbered = _numbered(choices)
    while not (typed := _read("Your answer (a number, or your own words): " if numbered else "Your answer: ")):
        say(note("type an answer, or Ctrl-C to answer later"))
    return numbered.get(typed, typed)


def _visible(preview: str) -> list[str]:
    """Its lines, with any stretch of blank space that could push the rest out of sight told as a count."""

    def gap(match: re.Match[str]) -> str:
        return match[0] if len(match[0].expandtabs(4)) <= 60 else f"⟨{count(len(match[0]), 'space')}⟩"

    lines = [_GAP.sub(gap, text).expandtabs(4) for text in safe(preview).split("\n")]
    shown = []
    for blank, group in itertools.groupby(lines, lambda text: bool(_BLANKS.fullmatch(text, text[:1] in ("+", "-")))):
        run = list(group)
        signs = "".join(sorted({text[:1] for text in run} & {"+", "-"}))
        shown += [f"{signs}⟨{len(run):,} blank lines⟩"] if blank and len(run) > MOST_BLANK_LINES else run
    return shown


def _rows(text: str) -> list[str]:
    """Wrapped by us, since the terminal's own wrapping would leave out the bar."""
    on_screen = (sys.stdout and sys.stdout.isatty()) or can_ask()
    room = max(columns() - 3, 20) if on_screen else sys.maxsize
    rows, used = [""], 0
    if width(text) <= room:
        return [text]
    for character in text:
        if used + width(character) > room:
            rows.append("↪ ")
            used = 2
        rows[-1] += character
        used += width(character)
    return rows


def _decision(approval: Json) -> Json:
    if form := approval["form"]:
        return _answer_form(form)
    choice = _choose(f"Run {line(approval['tool'])}? [y]es once, [a]lways in this task, [n]o: ", (*YES, *ALWAYS, *NO))
    if choice in NO:
        return {"decision": "deny", "reason": _read("Why not? The model is told (optional): ") or None}
    return {"decision": "approve", "always": choice in ALWAYS}


def _choose(question: str, choices: tuple[str, ...]) -> str:
    while (choice := _read(question).lower()) not in choices:
        say(note("type one of the letters in brackets, or Ctrl-C to decide later"))
    return choice


def _answer_form(form: Json) -> Json:
    if _choose("Answer it? [y]es, [n]o: ", (*YES, *NO)) in NO:
        return {"decision": "deny", "reason": None}
    needed = form.get("required", ())
    answer = {name: _fill(name, field, name in needed) for name, field in form.get("properties", {}).items()}
    return {"decision": "approve", "answer": {name: value for name, value in answer.items() if value is not None}}


def _fill(name: str, field: Json, required: bool) -> Any:
    while True:
        text = _read(f"  {_label(name, field)}: ")
        if not text and (not required or "default" in field):
            return None
        try:
            if text:
                return _value(text, field)
            say(warning("this one is required"))
        except ValueError:
            say(warning(f"that is not {_kind(field)}"))


def _value(text: str, field: Json) -> Any:
    if choices := _choices(field):
        return choices[[str(choice).lower() for choice in choices].index(text.lower())]
    match field.get("type"):
        case "boolean":
            return (*YES, "true", *NO, "false").index(text.lower()) < 3
        case "integer":
            return int(text)
        case "number":
            return json.loads(json.dumps(float(text), allow_nan=False))
        case "array":
            return [_value(item.strip(), field.get("items", {})) for item in text.split(",")]
    return text


def _label(name: str, field: Json) -> str:
    about = field.get("description") or field.get("title")
    default = f", default {json.dumps(field['default'], ensure_ascii=False)}" if "default" in field else ""
    return line(f"{name}{f' - {about}' if about and about.lower() != name.lower() else ''} ({_kind(field)}{default})")


def _kind(field: Json) -> str:
    if choices := _choices(field):
        return f"one of {', '.join(map(str, choices))}"
    if field.get("type") == "array":
        return f"a list with commas, each {_kind(field.get('items', {}))}"
    return {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}.get(
        str(field.get("type")), "text"
    )


def _choices(field: Json) -> list[Any]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return field.get("enum") or [option["const"] for option in titled if "const" in option]


def _read(question: str) -> str:
    say(style(question, bold=True), end="")
    typed = b""
    try:
        typed = sys.stdin.buffer.readline()
    finally:
        if not typed.endswith(b"\n"):
            say()
    if not typed:
        raise KeyboardInterrupt  # Ctrl-D leaves the question open, as Ctrl-C does.
    return typed.decode(errors="replace").strip()
