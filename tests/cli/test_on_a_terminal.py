"""Real processes, with real signals and a real terminal."""

import subprocess
import threading

from support.model_api import say, use
from support.terminal import Terminal
from support.world import PATIENCE, until

CTRL_C, CTRL_D = "\x03", "\x04"


def test_run_asks_in_place_for_itself_its_children_and_a_servers_form(world):
    world.configure('delegate = true\ngates.allow = ["stub__ask"]')
    world.stub("ask", "modern")
    effects = [use("stub__effect", {"key": key}) for key in "abcde"]
    world.model.will(use("delegate", {"prompt": "Part"}), effects[0], say("Part done."), *effects[1:4])
    world.model.will(use("stub__ask", {"key": "f"}), say("The final word."))
    terminal = Terminal(world, "run", "Go")

    terminal.answer("[n]o: ", "\n")  # Enter alone approves nothing.
    terminal.answer("[n]o: ", "y\n")
    terminal.answer("[n]o: ", "n\n")
    terminal.answer("Why not?", "not that one\n")
    terminal.answer("[n]o: ", "a\n")
    terminal.answer("Answer it?", "y\n")
    terminal.answer("name (text): ", "Ada\n")

    assert terminal.exit_code() == 0
    assert world.effects == ["a", "c", "d", "f"]
    assert "denied this call: not that one" in terminal.screen and "recorded f for Ada" in terminal.screen
    assert terminal.screen.count("The final word.") == 1


def test_ctrl_c_interrupts_a_run_and_sigterm_its_resumption(world, cli):
    world.model.will(*[say("Never.", hold=threading.Event())] * 2, say("At last."))
    terminal = Terminal(world, "run", "Go")
    until(lambda: world.model.requests)
    terminal.answer("thinking", CTRL_C)

    assert terminal.exit_code() == 3
    [task] = cli.json("list")
    assert task["reason"] == "interrupted" and f"treadle resume {task['id']}" in terminal.screen

    resumed = world.start("resume", task["id"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    until(lambda: len(world.model.requests) == 2)
    resumed.terminate()
    assert "escalated: interrupted" in resumed.communicate(timeout=PATIENCE)[1] and resumed.returncode == 3
    assert cli("resume", task["id"]).stdout == "At last.\n"


def test_a_chat_outlasts_a_stopped_turn_and_a_spent_budget(world, cli):
    world.model.will(say("Hello."), say("Never.", hold=threading.Event()), say("Back again."))
    terminal = Terminal(world, "chat", "--max-steps", "2")

    terminal.answer("> ", "Hi\n")
    terminal.answer("Hello.")
    terminal.answer("> ", "Think hard\n")
    until(lambda: len(world.model.requests) == 2)
    terminal.answer("1 step", CTRL_C)
    terminal.answer("Stopped.")
    terminal.answer("> ", "Still there?\n")
    terminal.answer("/budget steps 4")
    terminal.answer("> ", "Kept for later\n")
    terminal.answer("> ", "/budget steps 9\n")
    terminal.answer("Back again.")
    terminal.answer("> ", CTRL_D)

    assert terminal.exit_code() == 0
    assert [task["status"] for task in cli.json("list")] == ["done"]
    assert "Kept for later" in str(world.model.requests[-1].body["messages"][-1])
