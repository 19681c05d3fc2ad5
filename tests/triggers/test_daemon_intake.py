"""A real daemon under a flood, and under generated requests."""

import json
import random
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support.hooks import created, from_github, hook
from support.model_api import say
from support.world import free_port


@pytest.mark.long
def test_a_thousand_deliveries_with_repeats_and_a_kill_give_one_task_each(world):
    port, hold = free_port(), threading.Event()
    world.configure(f'concurrency = 2\nwebhooks.listen = "127.0.0.1:{port}"')
    world.model.script = lambda request: say("done", hold=hold)  # The queue is what is on trial.
    hook(world, prompt="{{ payload.n }}")
    numbers = [*range(900), *random.Random(1).sample(range(900), 100)]
    random.Random(2).shuffle(numbers)
    daemon, answers, accepted = world.serve(), defaultdict(set), []

    def send(n):
        try:
            reply = client.post("/hooks/hook", **from_github({"n": n}, delivery=f"delivery-{n}"))
        except httpx2.TransportError:
            return n
        assert reply.status_code == 202
        answers[n].add(reply.json()["id"])
        accepted.append(n)
        if len(accepted) >= 500:
            daemon.kill()
        return None

    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False) as client,
        ThreadPoolExecutor(16) as pool,
    ):
        unanswered = [n for n in pool.map(send, numbers) if n is not None]
        daemon.wait()
        survivors = {int(task["prompt"]): {task["id"]} for task in created(world)}
        assert 400 < len(unanswered) <= 500
        assert all(survivors.get(n) == ids for n, ids in answers.items())
        world.serve()
        assert set(pool.map(send, unanswered)) == {None}

    tasks = created(world)
    assert Counter(int(task["prompt"]) for task in tasks) == Counter(range(900))
    assert answers == {int(task["prompt"]): {task["id"]} for task in tasks}


@pytest.mark.long
def test_schemathesis_gets_no_server_error_from_the_api(world):
    port, token = free_port(), "a-token-for-loopback"
    # These two need no key, and a generated task could name them.
    keyless = "".join(f'providers.{name}.base_url = "{world.model.url}/v1"\n' for name in ("ollama", "llamacpp"))
    world.configure(f'{keyless}dashboard = {{ listen = "127.0.0.1:{port}", token = "{token}" }}')
    world.serve()
    task = world.wait(world.post())
    schema = world.api.get("/openapi.json").json()
    (world.root / "openapi.json").write_text(json.dumps(schema))
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", f"http://127.0.0.1:{port}"),
        *("-H", f"Authorization: Bearer {token}", "--checks", "not_a_server_error", "--max-examples", "15"),
        *("--seed", "1", "--phases", "coverage,fuzzing"),
    ]

    done = subprocess.run(command, cwd=world.root, env=world.env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {sum(map(len, schema['paths'].values()))}" in done.stdout
    assert world.api.get("/v1/tasks").json()["items"][0]["id"] != task["id"]  # It got past the token.
    assert "Traceback" not in world.log and "Warning" not in world.log  # Python's, such as pydantic's
