"""Whoever feeds threads: a few events for each, in order, and each sent again until it is acknowledged."""

from collections import deque
from itertools import count

from simulation import product
from simulation.product import NewTask, Origin, Resume
from simulation.records import ENDED, Acknowledged, Event, Prompted, Sent
from simulation.rules import TRIGGER

THREADS_A_SEED = 5
EVENTS_A_THREAD = 5
FOR_A_PERSON = ("outcome_unknown", "interrupted")
AMPLE_TOTALS = {"usd": 100.0, "steps": 1000, "tokens": 100_000_000, "seconds": 100_000.0}


class Sender:
    def __init__(self, world, threads):
        self._world, self._records, self._chance = world, world.records, world.chance("sender")
        self._numbers = count(1)
        self.jobs = [world.operator.new_job(self._chance) for _ in range(threads)]
        self._unsent = {job: deque(self._event() for _ in range(EVENTS_A_THREAD)) for job in self.jobs}
        for job in self.jobs:
            job.events = tuple(self._unsent[job])
            job.trigger, job.key = job.events[0].trigger, None

    def _event(self):
        trigger = self._chance.choice([None, TRIGGER])
        return Event(f"event-{next(self._numbers)}", trigger, bool(trigger) and self._chance.random() < 0.25)

    @property
    def unsent(self):
        return sum(map(len, self._unsent.values()))

    async def send(self, host):
        """The next event of some thread. Now and then the one before it comes again, late."""
        if not (jobs := [job for job in self.jobs if self._unsent[job]]):
            return
        job = self._chance.choice(jobs)
        event = self._unsent[job][0]
        if (position := job.events.index(event)) and self._chance.random() < 0.1:
            self._records.reach("an event is delivered again", job)
            await self._deliver(host, job, job.events[position - 1])
        claim = self._records.claims.get(job)
        if not any(sent.event is event for sent in self._records.of(Sent, job)):
            self._records.add(Sent(job, event))
        if await self._deliver(host, job, event):
            self._records.add(Acknowledged(job, self._unsent[job].popleft()))
            self._records.reach(f"an event comes for a task that is {_standing(claim)}", job)

    async def _deliver(self, host, job, event):
        new = NewTask(prompt=f"Do {job}: {event}.", agent=job.agent, budget=job.allowance, thread=job.name)
        origin = Origin(trigger=event.trigger, untrusted=event.untrusted, workspace=str(job.workspace))
        try:
            job.task_id = (await host.tasks.submit(new, event.name, origin))["id"]
        except product.TreadleError:
            self._records.reach("an event is not acknowledged", job)
            return False
        return True

    def stopped_short(self):
        """The threads that have ended badly before their model read every event."""
        claims = (self._records.claims[job] for job in self.jobs if job in self._records.claims)
        return [claim for claim in claims if claim.status in ("failed", "escalated") and self._has_unread(claim.job)]

    def _has_unread(self, job):
        read = {name for prompt in self._records.of(Prompted, job) if prompt.is_step for name in prompt.events}
        return any(sent.event.name not in read for sent in self._records.of(Sent, job))

    async def help_along(self, host):
        """Resume what only a person may, and what has run out. A task that an event should have woken is left."""
        for claim in self.stopped_short():
            task = await host.tasks.show(claim.task_id)
            if task["status"] in ENDED and (task["reason"] in FOR_A_PERSON or not task["events_waiting"]):
                claim.job.budgets.append((self._world.clock.true, AMPLE_TOTALS))
                await host.tasks.resume(claim.task_id, Resume(budget=AMPLE_TOTALS))


def _standing(claim):
    if claim is None:
        return "new"
    return claim.reason if claim.reason in ("wait", "question", "outcome_unknown") else claim.status
