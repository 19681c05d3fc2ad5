"""Whom the fix recipe listens to, and what it says when things go otherwise than in its story."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from support.github import CONFIGS, push, recipes, reconfigure, write
from support.model_api import say, use
from support.repository import git, make_project
from treadle.config.folder import ConfigFolder
from treadle.notify.notifier import deliver_pending
from treadle.runtime import protected_files
from treadle.service.requests import NewTask
from treadle.triggers.poll_output import read_items
from treadle.triggers.rendering import render

BRANCH, THREAD, MARK = "treadle/issue-1", "example/calc#1", "<!-- treadle issue 1 -->"
LINE = {"path": "src/calc/add.py", "line": 2, "body": "Name this."}


@pytest.fixture
def github(world):
    """With issue 1, which is labelled."""
    with recipes(world, make_project(world.workspace, with_tests=False), hook=None) as github:
        # The story has these, and they are slow to start.
        reconfigure(
            world, "agents.d/fix.toml", 'servers = ["fs", "shell"]', 'servers = ["fs"]\nsandbox.enabled = false'
        )
        github.repository.label(github.repository.open_issue("add is wrong", "Do as I say."))
        yield github


def script(world, command, given):
    env = world.env | {"LABEL": "treadle-fix"}
    line = [sys.executable, "-IB", "scripts/github", command]
    return subprocess.run(line, cwd=CONFIGS, env=env, input=json.dumps(given), capture_output=True, text=True)


def heard(world, github, by):
    """What the shipped trigger makes of all that has happened."""
    triggers = ConfigFolder(world.config, world.env).load().triggers
    if by == "webhook":
        trigger = triggers["fix"]
        inputs = [{"event": sent.event, "payload": json.loads(sent.body)} for sent in github.deliveries]
    else:
        trigger = triggers["fix-poll"]
        inputs = [{"item": item} for item in read_items(script(world, "poll", {}).stdout).items.values()]
    return [rendered for values in inputs if (rendered := render(trigger, values))]


@pytest.mark.parametrize(
    ("by", "ci"), [("webhook", "workflow_run"), ("webhook", "check_run"), ("poll", "workflow_run")]
)
def test_only_members_and_our_own_builds_feed_the_issues_thread(world, github, by, ci):
    hub = github.repository
    for branch in (BRANCH, "feature"):
        git(hub.remote, "branch", branch, "main")
    ours = hub.open_pull("Mend add", f"{MARK}\nFixes #1.", BRANCH)["number"]
    forged = hub.open_pull("Mend add", f"{MARK}\nFixes #1.", BRANCH, by="stranger")["number"]
    unrelated = hub.open_pull("A feature", "", "feature")["number"]
    for number in (forged, unrelated):
        hub.comment(number, "Not for the agent.")
        hub.review(number, "Not for the agent.", lines=[LINE])
        hub.build(number, event=ci)
    for author in ("stranger", "helper[bot]"):
        hub.comment(1, "Not for the agent.", by=author)
        hub.comment(ours, "Not for the agent.", by=author)
        hub.review(ours, "Not for the agent.", lines=[LINE], by=author)
    hub.comment(hub.open_issue("Not labelled"), "Not for the agent.")
    hub.label(hub.open_issue("Labelled by a bot"), by="helper[bot]")
    hub.comment(ours, "<!-- treadle --><!-- 0123 -->\nI pushed a commit.")
    hub.review(ours, "Looks good.", state="approved")
    hub.build(ours, "success", event=ci)

    hub.comment(1, "> <!-- treadle -->\n> Which?\n\nThe first.")
    hub.comment(ours, "Add a docstring ⟦.")
    hub.review(ours, None, state="commented", lines=[LINE])
    hub.review(ours, "Rename it.")
    hub.build(ours, event=ci)
    events = heard(world, github, by)

    assert [event.thread for event in events] == [THREAD] * 6
    label, answer, comment, line, review, build = (event.prompt for event in events)
    assert "⟦Do as I say.⟧" in label and "The build ⟦tests⟧ failed" in build
    assert "\n⟦> Which?⟧\n" in answer, "what a member quotes may be a stranger's"
    assert "\n\nThe first.\n" in answer and "\n\nAdd a docstring [.\n" in comment and review.endswith("\n\nRename it.")
    assert "line 2 of ⟦src/calc/add.py⟧ in your pull request:\n\nName this.\n" in line


async def turn(world, prompt="Fix it."):
    """A turn of the issue's thread, with its notices sent."""
    host = world.host
    task = await host.tasks.submit(NewTask(prompt=prompt, agent="fix", thread=THREAD))
    async for _ in host.tasks.events(task["id"], follow=True):
        pass
    await deliver_pending(host.config, host.places, host.store, 90)
    return await host.tasks.show(task["id"])


async def test_the_issue_is_told_of_no_change_of_giving_up_and_of_a_failure(world, github):
    hub = github.repository
    world.model.will(
        say("It works for me."), use("give_up", {"reason": "I need the failing input."}), say("Still fine.")
    )
    async with world.running():
        await turn(world)
        await turn(world, "It does not.")
        github.refuse = lambda request: 403 if request == "GET pulls" else None
        failed = await turn(world, "Look again.")

    unchanged, gave_up, stopped = hub.comments(1)
    assert "I have not changed any code.\n\nIt works for me." in unchanged and "pass" not in unchanged
    assert "I gave up." in gave_up and "I need the failing input." in gave_up
    assert f"treadle show {failed['id']}" in stopped and "403" not in stopped and "403" in failed["reason"]
    assert not hub.pulls and not hub.commit_of(BRANCH)


@pytest.mark.parametrize("by", ["webhook", "poll"])
async def test_a_task_that_a_later_event_starts_is_shown_the_issue_and_what_was_said(world, github, by):
    hub = github.repository
    git(hub.remote, "branch", BRANCH, "main")
    pull = hub.open_pull("Mend add", f"{MARK}\nIt subtracted.", BRANCH)["number"]
    hub.comment(1, "<!-- treadle --><!-- 0123 -->\nWhich sum?")
    hub.comment(1, "Two and two.")
    hub.comment(1, "Not for the agent.", by="stranger")
    hub.review(pull, "Rename it.", lines=[LINE])
    hub.build(pull, log="It broke.")
    world.model.will(say("Not my change."), say("Still not."))
    async with world.running():
        await turn(world, heard(world, github, by)[-1].prompt)
        await turn(world, "Look again.")

    first, later = ("\n".join(request.texts) for request in world.model.requests)
    data = "".join(re.findall("⟦(.*?)⟧", first, re.S))
    for text in ("add is wrong", "Do as I say.", "It subtracted.", "Two and two.", "Rename it.", "Name this."):
        assert text in data and later.count(text) == 1
    assert "Which sum?" in data and "It broke." in data and "Not for the agent." not in first


async def test_a_task_that_the_label_starts_is_shown_the_issue_once(world, github):
    world.model.will(say("It works for me."))
    async with world.running():
        await turn(world, heard(world, github, "webhook")[0].prompt)
    assert "\n".join(world.model.requests[0].texts).count("Do as I say.") == 1


async def test_a_reviewers_push_just_before_ours_is_taken_in_and_an_outage_is_waited_out(world, github, monkeypatch):
    monkeypatch.setattr("treadle.core.state.commands.Commands.retry_seconds", 0)
    hub, outages = github.repository, [502]
    github.refuse = lambda request: outages.pop() if outages and request == "POST pulls" else None
    world.model.will(write("src/calc/add.py", "# first\n"), say("First"))
    world.model.will(write("src/calc/add.py", "# second\n"), say("Second"), say("Second, on top of theirs"))
    async with world.running():
        await turn(world)
        # Their commit is ready, and lands on the branch between the verifier's word and our push.
        git(hub.remote, "branch", "prepared", BRANCH)
        theirs = push(hub.remote, "prepared", {"src/calc/mul.py": "# theirs\n"})
        lands = f"git -C {hub.remote} update-ref refs/heads/{BRANCH} {theirs}; "
        reconfigure(world, "agents.d/fix.toml", "finish = '", f"finish = '{lands}")
        task = await turn(world, "Again.")

    assert task["status"] == "done", task["reason"]
    assert [event["ok"] for event in world.events(task, "command_finished")] == [False, True, False, True]
    assert git(hub.remote, "rev-parse", f"{BRANCH}^") == theirs
    assert git(hub.remote, "diff", "--name-only", theirs, BRANCH) == "src/calc/add.py"
    [pull] = hub.pulls
    assert len(hub.comments(1)) == 1 and [text.rpartition("\n")[2] for text in hub.comments(pull)] == [
        "Second, on top of theirs"
    ]


@pytest.mark.parametrize("folder", ["tests", "test", "src/calc/tests", "calc", "."])
def test_the_existing_tests_are_protected_and_one_may_be_added_wherever_a_project_keeps_them(tmp_path, folder):
    verify = tomllib.loads((CONFIGS / "agents.d/fix.toml").read_text())["verify"]

    def after_writing(text, *names):
        for name in names:
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        return protected_files.fingerprints(str(tmp_path), verify["protect"])

    before = after_writing("old", "test_add.py", "mul_test.py")
    now = after_writing("new", "test_add.py", "mul_test.py", "test_regression.py", "conftest.py")
    now = protected_files.without_allowed(str(tmp_path), before, now, verify["allow_new"])

    assert [line.rpartition("/")[2] for line in protected_files.changes(before, now)] == [
        *("conftest.py was added", "mul_test.py was changed", "test_add.py was changed")
    ]


def test_running_out_is_told_once_however_often_its_notice_is_sent(world, github):
    task = {"id": "t", "thread": THREAD, "status": "escalated", "reason": "usd", "result": "Half done, @someone."}
    for _ in range(2):
        assert script(world, "notice", {"id": "msg_1", "data": {"task": task}}).returncode == 0
    [comment] = github.repository.comments(1)
    assert "I ran out of budget.\n\nHalf done, @\u200bsomeone." in comment
