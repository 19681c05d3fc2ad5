"""A real daemon is killed while one task sleeps and another asks."""

from support.model_api import say, use
from support.world import until


def test_a_kill_neither_restarts_a_wait_nor_repeats_a_question(world):
    world.configure("servers = []")
    first = {"sleep": use("wait", {"seconds": 3600}), "ask": use("ask_user", {"question": "Well?"})}
    world.model.script = lambda request: say(request.results[0].text) if request.step else first[request.texts[0]]
    daemon = world.serve()
    sleeper, asker = world.post("sleep"), world.wait(world.post("ask"))
    due = until(lambda: world.show(sleeper)["held_until"])

    daemon.kill()
    daemon.wait()
    world.serve()

    [question] = world.api.get("/v1/approvals").json()["items"]
    assert world.api.post(f"/v1/approvals/{question['id']}/answer", json={"text": " "}).is_client_error
    world.api.post(f"/v1/approvals/{question['id']}/answer", json={"text": "Yes."}).raise_for_status()
    assert world.wait(asker)["result"] == "The user answered: Yes."
    assert world.show(sleeper)["held_until"] == due and len(world.model.requests) == 3
