"""A daemon that several people share, each with a token. The agents `red` and `blue` have the same kinds of things."""

import json
import threading
from types import SimpleNamespace

import httpx2

from support.browser import TOKEN, Site
from support.forking import forking
from support.model_api import say, use
from support.repository import git
from support.world import PATIENCE

AGENT = """
servers = ["fs", "stub"]
deliver = true
memory = true
questions = true
delegate = ["helper"]
budget.usd = 2
gates.allow = ["deliver", "delegate", "stub__big", "fs__write"]
gates.ask = ["stub__effect"]
"""


class SharedDaemon(Site):
    """The model follows `plans[WORD]`, where the prompt has ", WORD"."""

    def __init__(self, root):
        super().__init__(root)
        self.clients, self.go_on = [], threading.Event()
        self.model.script = self._answer
        self.plans = {
            "everything": [
                use("stub__big", {"megabytes": 1}),
                use("deliver", {"path": "report.txt"}),
                use("stub__effect", {"key": "x"}),
                use("ask_user", {"question": "Which?"}),
            ],
            "write": [use("stub__effect", {"key": "x"})],
            "ask": [use("ask_user", {"question": "Which colour?"})],
            "deliver": [use("deliver", {"path": "report.txt"})],
            "edit": [use("fs__write", {"path": "new.txt", "content": "fresh\n"})],
            "delegate": [use("delegate", {"agent": "helper", "prompt": "Helper, write"})],
            "slow": [say("At last.", hold=self.go_on)],
            "long": [say("0123456789" * 4500)],
        }
        self.stub()
        (self.workspace / "report.txt").write_text("All is well.\n")
        git(self.workspace, "init"), git(self.workspace, "add", "."), git(self.workspace, "commit", "-m", "First")
        self.write("agents.d/helper.toml", 'servers = ["stub"]\ngates.ask = ["stub__effect"]')
        self.write("agents.d/coder.toml", f'isolate = "clone"\n{AGENT}')
        for agent in ("red", "blue"):
            self.write(f"agents.d/{agent}.toml", AGENT)
            trigger = f'kind = "cron"\nschedule = "0 3 1 1 *"\nprompt = "Yearly"\nagent = "{agent}"\ndaily_usd = 1'
            self.write(f"triggers.d/{agent}-yearly.toml", trigger)
        forking(self).serve()
        self.operator = self.client(TOKEN)

    def close(self):
        self.go_on.set()
        for client in self.clients:
            client.close()
        super().close()

    def token(self, name, role, *agents):
        body = {"name": name, "role": role, "agents": agents or None}
        return self.api.post("/v1/tokens", json=body).raise_for_status().json()["token"]

    def holder(self, name, role, *agents):
        """A client of the dashboard's port, with a new token."""
        return self.client(self.token(name, role, *agents))

    def client(self, token=None, address="127.0.0.1"):
        transport = httpx2.HTTPTransport(verify=False, local_address=address, limits=httpx2.Limits(keepalive_expiry=1))
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.clients.append(
            httpx2.Client(base_url=self.url, transport=transport, headers=headers, trust_env=False, timeout=PATIENCE)
        )
        return self.clients[-1]

    def run(self, client, prompt, **fields):
        """A task that this client submits, once it has ended or waits."""
        return self.wait(client.post("/v1/tasks", json={"prompt": prompt, **fields}).raise_for_status().json())

    def asked_by(self, task):
        return self.api.get("/v1/approvals", params={"task": task["id"]}).json()["items"]

    def belongings(self, agent, submitter):
        """One of each thing that an agent can have."""
        task = self.run(submitter, f"For {agent}, everything", agent=agent)
        self.api.post("/v1/memory", json={"agent": agent, "name": "n", "text": f"{agent} note"}).raise_for_status()
        [clipped] = [event["clipped"] for event in self.events(task, "tool_finished") if event["clipped"]]
        return SimpleNamespace(
            agent=agent,
            task_id=task["id"],
            approval_id=self.asked_by(task)[0]["id"],
            output_id=clipped["id"],
            file_id=task["files"][0]["id"],
            trigger=f"{agent}-yearly",
        )

    def _answer(self, request):
        plan = next((plan for word, plan in self.plans.items() if f", {word}" in request.texts[0]), ())
        return plan[request.step] if request.step < len(plan) else say("Finished.")


def complaint(response, status):
    assert response.status_code == status, response.text
    return json.loads(response.text)["error"]
