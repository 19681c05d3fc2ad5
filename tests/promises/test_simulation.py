"""The first few hundred seeds of tests/simulation. `scripts/simulate N` runs more."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from simulation.driver import simulate

SEEDS = 200
THREAD_SEEDS = 8
SIMULATE = [sys.executable, "-P", "-m", "simulation"]
SITUATIONS = """
    done | done: verified | failed | cancelled | waiting | queued: daily_usd | queued: delegate | queued: provider
    queued: key | queued: config
    escalated: usd | escalated: steps | escalated: tokens | escalated: seconds | escalated: unverified
    escalated: outcome_unknown
    the provider is overloaded | the provider asks for a wait | the provider is unreachable | a reply is cut
    the provider refuses for good | a prompt overflows | a reply has no usage | a reply is unusable
    a fallback model is asked | a judge is asked | a summary or checkpoint is asked for
    the model repeats its own write | the model repeats another agent's write | the model gives up | escalated: gave_up
    a write's answer is lost | a server asks a question | finish times out | finish is to run again
    a call is approved | a call is denied | a file changes under an approval | a task is resumed
    a running task is steered | a queued task is steered | a done task is steered
    killed before a commit | killed after a commit | killed inside a write | killed inside finish
    killed at any moment | the daemon is restarted | a commit fails on a full disk | a submission is not acknowledged
    killed as the clock steps | killed with a config file amiss
    the clock steps forward | the clock steps back | the machine sleeps | hours pass
    the config is edited | treadle.toml is spoilt | agents.d/planner.toml is removed | agents.d/helper.toml is removed
    triggers.d/nightly.toml is removed | triggers.d/nightly.toml is spoilt
    queued: wait | wait has its result | a question is answered | ask_user has its result | remember has its result
    an event comes for a task that is running | an event comes for a task that is done
    an event comes for a task that is waiting | an event comes for a task that is escalated
    an event is delivered again | an event is not acknowledged
"""


@pytest.fixture(scope="module")
def outcomes():
    return [simulate(seed) for seed in range(SEEDS)]


@pytest.fixture(scope="module")
def of_threads():
    return [simulate(seed, threads=True) for seed in range(THREAD_SEEDS)]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_no_seed_breaks_a_promise(outcomes):
    failing = {
        f"scripts/simulate --trace {outcome.seed}": outcome.violations for outcome in outcomes if outcome.violations
    }

    assert not failing


@pytest.mark.timeout(600)
def test_no_seed_of_threads_breaks_a_promise(of_threads):
    assert not {outcome.seed: outcome.violations for outcome in of_threads if outcome.violations}
    assert all(outcome.totals["events"] == 25 and outcome.totals["crashes"] for outcome in of_threads)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_seeds_reach_every_kind_of_situation(outcomes, of_threads):
    wanted = {name.strip() for line in SITUATIONS.strip().splitlines() for name in line.split("|")}

    reached = sum((outcome.reached for outcome in (*outcomes, *of_threads)), Counter())

    assert sorted(wanted - reached.keys()) == []


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_seed_replays_exactly_in_other_processes_with_other_hashes(outcomes):
    richest = max(outcomes, key=lambda outcome: len(outcome.reached))
    here = simulate(richest.seed, trace=True)

    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[1])}
        there = subprocess.run([*SIMULATE, "--trace", str(richest.seed)], env=env, capture_output=True, text=True)

        assert there.stdout.splitlines() == "\n".join([here.trace, *here.violations, ""]).splitlines(), there.stderr
    assert here.reached == richest.reached


def test_a_seed_starts_no_thread_or_process_and_opens_no_socket(monkeypatch):
    used = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: used.append(thread))
    monkeypatch.setattr("subprocess.Popen.__init__", lambda *arguments, **options: used.append(arguments))
    monkeypatch.setattr("socket.socket.__init__", lambda *arguments, **options: used.append(arguments))

    violations = [violation for seed in range(10) for violation in simulate(seed).violations]

    assert (used, violations) == ([], [])


def test_a_fallback_replays_when_it_followed_a_count_that_is_not_on_record():
    outcome = simulate(4910, trace=True)

    assert '"type": "fell_back"' in outcome.trace and not outcome.violations
