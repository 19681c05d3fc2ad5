"""Answering an agent's question: in place, and with `treadle answer`. And editing its notes."""

from support.model_api import say, use
from support.terminal import Terminal


def ask(question, *choices):
    return use("ask_user", {"question": question, "choices": choices})


def answers(world):
    return [request.results[0].text.removeprefix("The user answered: ") for request in world.model.requests[1:]]


def test_chat_asks_in_place_and_a_number_picks_a_choice(world):
    world.model.will(ask("Region?\x1b[2J", "eu", "us"), ask("Replicas?", "2", "1"), say("Deployed."))
    terminal = Terminal(world, "chat")
    terminal.answer("> ", "Deploy\n")

    terminal.answer("2. us", "")
    terminal.answer("own words): ", "\n")
    terminal.answer("own words): ", "2\n")
    terminal.answer("Your answer: ", "2\n")
    terminal.answer("Deployed.", "")
    terminal.answer("> ", "\x04")

    assert terminal.exit_code() == 0
    assert answers(world) == ["us", "2"] and "\x1b[2J" not in terminal.screen


def test_run_asks_in_place_and_prints_the_result(world):
    world.configure("servers = []")
    world.model.will(ask("Region?", "eu", "us"), say("Deployed."))
    terminal = Terminal(world, "run", "Deploy")

    terminal.answer("own words): ", "3, the café's\n")

    assert terminal.exit_code() == 0 and "Deployed." in terminal.screen
    assert answers(world) == ["3, the café's"]


def test_a_note_opens_in_the_editor_and_is_kept_as_that_saves_it(world, cli):
    cli("memory", "edit", "flaky tests", "Upload.")
    adds_a_line = r"""printf '\357\273\277%s\r\nAnd é.\r\n' "$(cat "$1")" > "$1" """  # with a BOM and CRLF
    editor = world.write("editor", f"#!/bin/sh\n{adds_a_line}\n", executable=True)
    world.env["EDITOR"] = str(editor)

    assert Terminal(world, "memory", "edit", "flaky  tests").exit_code() == 0

    assert [note["text"] for note in cli.json("memory")] == ["Upload.\nAnd é."]


def test_off_a_terminal_run_parks_and_says_how_to_answer(world, cli):
    world.configure("questions = true\nservers = []")
    world.model.will(ask("Region?", "eu"), say("Deployed."))

    parked = cli("run", "Deploy", code=4)
    [question] = cli.json("approvals")
    assert f"treadle answer {question['id']} TEXT" in parked.stderr
    assert "Region?" in cli("approvals").stdout
    assert "empty" in cli("answer", question["id"], " ", code=2).stderr
    assert "treadle answer" in cli("approve", question["id"], "--answer", "{}", code=2).stderr
    assert "Answered" in cli("answer", question["id"][:6], "-", stdin="\ufeffeu\nand say so\n").stdout

    assert cli("resume", question["task_id"]).stdout == "Deployed.\n"
    assert answers(world) == ["eu\nand say so"]
    assert "answered by" in cli("log", question["task_id"]).stdout
