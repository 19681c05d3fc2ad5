"""`treadle.Client`. With `AsyncClient`, its answers and its errors, this is all of Treadle's public Python."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, Self

from treadle.client import answers, route_client, waiting
from treadle.client.addresses import UrlAddress, find_socket
from treadle.client.answers import Approval, Event, File, Status, Task
from treadle.client.attachments import Attachable, attached
from treadle.client.daemon_http import DaemonHttp
from treadle.client.route_client import RouteClient
from treadle.client.transport import ConnectionLost, Json
from treadle.core.roles import TOKEN_PREFIX
from treadle.errors import Unauthorized, Unavailable
from treadle.places import Places

Budget = Mapping[str, float]  # any of usd, steps, tokens, seconds, output_tokens and wait_seconds


class Client:
    """Talks to a running daemon. It holds no connection between calls, and threads may share it.

    With no `url` it finds the daemon's socket as the `treadle` command does. A `url` is the dashboard's, and needs a
    `token`. Every refusal is a TreadleError. Wherever a method takes a task or an approval, its id will do.
    """

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        if not url and token is not None and not token.strip().startswith(TOKEN_PREFIX):
            # The socket would ignore it, and give the program all of this user's power.
            raise Unauthorized("That is not a named token, from `treadle tokens add`. Any other needs a `url`.")
        self._url, self._token = UrlAddress(url) if url else None, token
        self._places = Places.find()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close, and tasks go on."""

    def submit(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        budget: Budget | None = None,
        thread: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        schema: Json | None = None,
        metadata: Json | None = None,
        attachments: Iterable[Attachable] = (),
        idempotency_key: str | None = None,
    ) -> Task:
        """Returns once the task is stored. If the answer is lost, it asks again, and still makes one task.

        Give an `idempotency_key` for that to hold across runs of your own program too.
        """
        new = _given(
            prompt=prompt,
            agent=agent,
            model=model,
            budget=budget and dict(budget),
            thread=thread,
            workspace=workspace and os.path.abspath(os.path.expanduser(workspace)),  # noqa: PTH100, PTH111
            schema=schema,
            metadata=metadata,
            attachments=attached(attachments) or None,
        )
        return answers.task(self._api.post_once("tasks", body=new, idempotency_key=idempotency_key))

    def task(self, task: Task | str) -> Task:
        """The task as it now stands."""
        return answers.task(self._api.get("tasks", _id(task)))

    def tasks(
        self, *, status: Status | None = None, agent: str | None = None, thread: str | None = None, limit: int = 50
    ) -> list[Task]:
        """The newest first."""
        found = self._api.items("tasks", at_most=limit, status=status, agent=agent, thread=thread)
        return [answers.task(each) for each in found]

    def wait(self, task: Task | str, timeout: float | None = None) -> Task:
        """The task, once it has ended or only a person can move it on: see its `status`. Or WaitTimeout."""
        watch = self._watch(task, timeout)
        while not (at_rest := watch.look()):
            time.sleep(watch.pause())
        return answers.task(at_rest)

    def events(self, task: Task | str, *, after: int = 0, follow: bool = True) -> Iterator[Event]:
        """The journal from `seq` `after` + 1, each event once. With `follow`, until `wait` would return."""
        watch = self._watch(task, None)
        while True:
            is_last = not follow or watch.look() is not None  # Asked first, so that no event comes between.
            for event in self._events_so_far(task, after):
                after = event.seq
                yield event
            if is_last:
                return
            time.sleep(watch.pause())

    def steer(
        self,
        task: Task | str,
        message: str | None = None,
        *,
        budget: Budget | None = None,
        idempotency_key: str | None = None,
    ) -> Task:
        """Give a task a message or new totals. One that has ended goes on. It is retried as `submit` is."""
        body = _given(message=message, budget=budget and dict(budget))
        return answers.task(
            self._api.post_once("tasks", _id(task), "resume", body=body, idempotency_key=idempotency_key)
        )

    def cancel(self, task: Task | str) -> Task:
        """Ask the task to stop. `wait` says when it has."""
        return answers.task(self._api.post("tasks", _id(task), "cancel"))

    def approvals(self, task: Task | str | None = None) -> list[Approval]:
        """The open approvals and questions, oldest first: all, or those of one task and its sub-agents."""
        if task is None:
            found = self._api.items("approvals")
        else:
            found = waiting.open_approvals(self._api, self._api.get("tasks", _id(task)))
        return [answers.approval(each) for each in found]

    def decide(
        self,
        approval: Approval | str,
        decision: Literal["approve", "deny"],
        *,
        reason: str | None = None,
        always: bool = False,
        form: Json | None = None,
    ) -> Approval:
        """`always` approves the tool for the rest of the task. `form` fills in what a server asked for."""
        body = _given(decision=decision, reason=reason, always=always, answer=form)
        return answers.approval(self._api.post("approvals", _id(approval), body=body))

    def answer(self, question: Approval | str, text: str) -> Approval:
        """Answer what the model asked."""
        return answers.approval(self._api.post("approvals", _id(question), "answer", body={"text": text}))

    def files(self, task: Task | str) -> list[File]:
        """Those that the task has delivered so far."""
        return list(self.task(task).files)

    def download(self, file: File) -> bytes:
        """The file's bytes, checked against its hash."""
        data = b"".join(self._api.download("tasks", file.task_id, "files", file.id))
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise ConnectionLost(f"{file.name} did not arrive whole. Download it again.")
        return data

    def _events_so_far(self, task: Task | str, after: int) -> list[Event]:
        patient = RouteClient(self._transport, route_client.RESTART_SECONDS)
        return [answers.event(json.loads(line)) for line in patient.events(_id(task), after)]

    def _watch(self, task: Task | str, timeout: float | None) -> waiting.Watch:
        return waiting.Watch(RouteClient(self._transport), _id(task), timeout)

    @property
    def _api(self) -> RouteClient:
        return RouteClient(self._transport, route_client.RESEND_SECONDS)

    @cached_property
    def _transport(self) -> DaemonHttp:
        if not (address := self._url or find_socket(self._places)):
            raise Unavailable(f"No daemon is listening on {self._places.socket}. Start one with `treadle serve`.")
        return DaemonHttp(address, self._token)


def _id(thing: Task | Approval | str) -> str:
    return thing if isinstance(thing, str) else thing.id


def _given(**fields: object) -> Json:
    """What was not given is left out, so that an older daemon does not refuse it."""
    return {name: value for name, value in fields.items() if value is not None}
