"""Transcript files as people save them, the one that ships, and the page that documents them."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from treadle.core import events as ev
from treadle.errors import TreadleError
from treadle.replay import transcript
from treadle.replay.rerun import rerun

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "code-word.jsonl"
TEXT = EXAMPLE.read_text()
LINES = TEXT.splitlines(keepends=True)


def read(data):
    return transcript.read(io.BytesIO(data if isinstance(data, bytes) else data.encode()), "saved.jsonl")


def renumbered(lines):
    return "".join(json.dumps(json.loads(line) | {"seq": seq}) + "\n" for seq, line in enumerate(lines, 1))


def test_the_example_replays_with_no_key_and_no_config(tmp_path):
    command = [sys.executable, "-m", "treadle", "replay", str(EXAMPLE)]

    done = subprocess.run(command, env={"HOME": str(tmp_path)}, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert "SmolLM2-1.7B-Instruct" in done.stdout and "marigold" in done.stdout and "No divergence" in done.stdout
    assert not list(tmp_path.iterdir())


SAVED = {
    "byte order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "blank lines": "\n" + TEXT.replace("\n", "\n  \n"),
    "no last newline": TEXT.rstrip(),
    "through jq": "".join(json.dumps(json.loads(line), sort_keys=True) + "\n" for line in LINES),
    "a later field": TEXT.replace('{"seq"', '{"added_later":1,"seq"'),
    "streamed text": LINES[0] + '{"type":"live_text","after":1,"text":"x"}\n' + "".join(LINES[1:]),
}
SPOILT = {
    "UTF-16": (TEXT.encode("utf-16"), "is UTF-16"),
    "Latin-1": (TEXT.replace("marigold", "gr\xfcn").encode("latin-1"), "not UTF-8"),
    "empty": ("\n", "is empty"),
    "cut in a line": (TEXT[:-20], f"line {len(LINES)} is cut short"),
    "no start": ("".join(LINES[2:]), "its start is missing"),
    "a lost line": ("".join(LINES[:4] + LINES[5:]), "line 5: seq is 6 where 5 is due"),
    "two tasks": (TEXT * 2, "a second task begins"),
    "newer format": (TEXT.replace('"format":1', '"format":2'), "has format 2"),
    "newer event": (TEXT.replace("policy_noted", "moon_rose"), "unknown event 'moon_rose'"),
    "indented": (json.dumps(json.loads(LINES[0]), indent=2), "line 1 is not one whole event"),
    "an array": (json.dumps([json.loads(line) for line in LINES]), "is not an event"),
    "deep": ("[" * 100_000, "is not one whole event"),
    "a wrong field": (TEXT.replace('"purpose":"step"', '"purpose":7'), "model_called.purpose"),
    "a reply to nothing": (renumbered(line for line in LINES if "model_called" not in line), "cannot follow"),
    "never started": (renumbered(line for line in LINES if "run_started" not in line), "cannot follow"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_it_was_saved_gives_the_same_events(form):
    assert read(SAVED[form]).entries == read(TEXT).entries


@pytest.mark.parametrize("form", SPOILT)
def test_a_spoilt_file_is_refused_with_the_cause(form):
    data, cause = SPOILT[form]
    with pytest.raises(TreadleError, match=re.escape(cause)):
        read(data)


@pytest.mark.parametrize(
    ("old", "new", "cause"), [('"object"', '"thing"', "schema for fs__edit"), ('"above":0', '"above":9999', "no price")]
)
async def test_an_edit_that_the_loop_cannot_run_on_is_told(old, new, cause):
    with pytest.raises(TreadleError, match=cause):
        await rerun(read(TEXT.replace(old, new)))


def test_a_line_separator_inside_a_string_ends_no_line():
    assert read(TEXT.replace("Read notes", "Read\u2028notes")).task.prompt.startswith("Read\u2028notes")


def test_a_file_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(transcript, "MAX_TRANSCRIPT_BYTES", 1000)
    with pytest.raises(TreadleError, match="over the limit"):
        read(TEXT)


async def test_a_file_cut_between_lines_replays_as_far_as_it_goes_and_says_so():
    report = await rerun(read("".join(LINES[:-2])))

    assert not report.divergence
    assert "ends before the task does" in report.notes[0]


@pytest.mark.parametrize("kind", get_args(ev.Event))
def test_the_docs_give_every_field_of_every_event(kind):
    page = (ROOT / "docs" / "transcript.md").read_text()
    row = re.search(rf"^\| `{kind.model_fields['type'].default}` \|.*", page, re.MULTILINE)

    assert row
    assert [name for name in kind.model_fields.keys() - {"at", "elapsed", "type"} if f"`{name}`" not in row[0]] == []
