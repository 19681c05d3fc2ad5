"""A person who gives Treadle work and answers it, edits its config, and does not look after the machine."""

from contextlib import suppress
from itertools import count

from simulation import product
from simulation.product import Answer, Conflict, Decision, NewTask, Origin, Resume, Unavailable
from simulation.records import ENDED, Answered, Approved, Excused, Job, Messaged, Reran, signature
from simulation.rules import PROTECTED, TRIGGER
from simulation.tools import EXECUTABLE

HOUR = 3600
AMPLE_BUDGET = {"usd": 5.0, "steps": 100, "tokens": 1_000_000, "seconds": 3600.0}
TIGHT_BUDGETS = [{"usd": 0.03}, {"usd": 0.08}, {"usd": 0.2}, {"steps": 3}, {"tokens": 9000}, {"seconds": 0.4}]
SPOILT_FILES = [
    ("treadle.toml", ""),
    ("agents.d/planner.toml", None),
    ("agents.d/helper.toml", None),
    (f"triggers.d/{TRIGGER}.toml", None),
    (f"triggers.d/{TRIGGER}.toml", "kind = "),
]


class Operator:
    def __init__(self, world):
        self._world, self._records, self._chance = world, world.records, world.chance("operator")
        self._numbers = count(1)
        self._unacknowledged = []
        usual = {self.decide: 8, self.resume: 4, self.submit: 1}
        upsets = [
            self.steer, self.cancel, self.edit_config, self.spoil_config, self.call_a_freeze, self.step_the_clock,
            self.suspend, self.go_away, self.kill, self.restart, self.fill_the_disk,
        ]  # fmt: skip
        # Each seed has its own few kinds of trouble. With all of them at once, no task would get far.
        self._habits = usual | dict.fromkeys(self._chance.sample(upsets, self._chance.randint(1, 5)), 1.5)

    async def act(self):
        (habit,) = self._chance.choices(list(self._habits), list(self._habits.values()))
        await self.attempt(habit)

    async def attempt(self, action):
        """What Treadle refuses has not happened. What it fails to answer may have."""
        with suppress(Conflict, Unavailable):
            await action(await self._world.daemon.host())

    # Tasks.

    async def submit(self, host):
        self._unacknowledged.append(self.new_job(self._chance))
        await self.send_unacknowledged(host)

    def new_job(self, chance):
        name = f"job-{next(self._numbers)}"
        job = Job(name, chance.choice(["planner", "planner", "helper"]), self._world.root / name)
        job.trigger = chance.choice([None, TRIGGER])
        job.key = chance.choice([None, "shared"]) if job.trigger else None
        job.answered_at = now = self._world.clock.true
        job.budgets.append((now, AMPLE_BUDGET | (chance.choice(TIGHT_BUDGETS) if chance.random() < 0.35 else {})))
        job.workspace.mkdir()
        (job.workspace / PROTECTED).touch()
        (job.workspace / PROTECTED).chmod(EXECUTABLE)
        self._records.jobs[name] = job
        return job

    async def send_unacknowledged(self, host):
        """Again and again, under the same delivery id, as a webhook's sender would."""
        for job in list(self._unacknowledged):
            new = NewTask(prompt=f"Do {job}.", agent=job.agent, budget=job.budget_at())
            origin = Origin(trigger=job.trigger, key=job.key, workspace=str(job.workspace))
            try:
                job.task_id = (await host.tasks.submit(new, job.name, origin))["id"]
            except product.TreadleError:
                self._records.reach("a submission is not acknowledged", job)
                return
            self._unacknowledged.remove(job)

    async def decide(self, host):
        if approvals := (await host.tasks.approvals())["items"]:
            approval = self._chance.choice(approvals)
            if self._chance.random() < 0.8:
                await self.approve(host, approval, always=self._chance.random() < 0.15)
            else:
                await host.tasks.decide(approval["id"], Decision(decision="deny"), "operator")
                self._records.reach("a call is denied")

    async def approve(self, host, approval, always=False):
        if approval["question"]:
            await self.answer(host, approval)
            return
        call = signature(approval["tool"], approval["arguments"])
        job = self._job_of(approval["task_id"])
        if approval["tool"] == "fs__write" and not approval["form"] and self._chance.random() < 0.3:
            self._records.reach("a file changes under an approval", job)
            with (job.workspace / approval["arguments"]["path"]).open("a") as file:
                file.write(f"someone's line {next(self._numbers)}\n")
        approved = Approved(job, approval["tool"], call, approval["reason"], approval["preview"], always)
        with self._records.unless_refused(approved, Conflict):
            await host.tasks.decide(approval["id"], Decision(decision="approve", always=always), "operator")
        self._records.reach("a call is approved")

    async def answer(self, host, approval):
        job, text = self._job_of(approval["task_id"]), f"reply-{next(self._numbers)}"
        with self._records.unless_refused(answered := Answered(job, approval["question"]["text"], text), Conflict):
            await host.tasks.answer(approval["id"], Answer(text=text), "operator")
        answered.acknowledged = True
        self._records.reach("a question is answered", job)

    async def resume(self, host):
        if not (claim := self._pick("failed", "cancelled", "escalated")):
            return
        job, budget, limits = claim.job, claim.job.budget_at(), None
        if claim.reason in budget:
            limits = {claim.reason: budget[claim.reason] * 2}
            job.budgets.append((self._world.clock.true, budget | limits))
        if claim.reason == "outcome_unknown" and self._chance.random() < 0.6:
            with self._records.unless_refused(Reran(job), Conflict):
                await host.tasks.resume(claim.task_id, Resume(run_again=True))
            self._records.reach("finish is to run again", job)
        else:
            await host.tasks.resume(claim.task_id, Resume(budget=limits))
            self._records.reach("a task is resumed", job)

    async def steer(self, host):
        if claim := self._pick("running", "running", "running", "waiting", "queued", "done"):
            text = f"message-{next(self._numbers)}"
            await host.tasks.resume(claim.task_id, Resume(message=text))
            self._records.add(Messaged(claim.job, text))
            self._records.reach(f"a {claim.status} task is steered", claim.job)

    async def cancel(self, host):
        claim = self._pick("running", "waiting", "queued", children=True)
        if claim and not claim.job.events:  # That would close the thread, and a job here has one task.
            self._records.add(Excused(claim.job, "cancelled"))
            await host.tasks.cancel(claim.task_id)

    def _pick(self, *statuses, children=False):
        claims = [claim for claim in self._records.claims.values() if children or not claim.job.parent]
        candidates = [claim for status in statuses for claim in claims if claim.status == status]
        return self._chance.choice(candidates) if candidates else None

    def _job_of(self, task_id):
        return next(job for job, claim in self._records.claims.items() if claim.task_id == task_id)

    # The config.

    async def edit_config(self, host):
        self._records.reach("the config is edited")
        self._world.config.write(self._world.config.rules.edited(self._chance))
        product.reload_config(host)

    async def spoil_config(self, host):
        name, text = self._chance.choice(SPOILT_FILES)
        self._records.reach(f"{name} is {'removed' if text is None else 'spoilt'}")
        self._world.config.spoil(name, text)
        product.reload_config(host)
        if self._chance.random() < 0.4:
            self._world.daemon.process.kill("killed with a config file amiss")

    async def mend_config(self, host):
        self._world.config.write(self._world.config.rules)
        product.reload_config(host)

    async def lift_caps(self, host):
        self._world.config.write(self._world.config.rules.uncapped())
        product.reload_config(host)

    async def call_a_freeze(self, host):
        self._world.commands.freeze += 1

    # The machine.

    async def step_the_clock(self, host):
        hours = self._chance.choice([-25, -2, 2, 25])
        self._records.reach(f"the clock steps {'forward' if hours > 0 else 'back'}", f"{hours} h")
        self._records.clock_has_stepped = True
        self._world.clock.step_wall(hours * HOUR)
        if self._chance.random() < 0.4:
            self._world.daemon.process.kill("killed as the clock steps")

    async def suspend(self, host):
        self._records.reach("the machine sleeps")
        self._world.suspend(self._chance.choice([2, 25]) * HOUR)

    async def go_away(self, host):
        if self._world.skip(self._chance.choice([0.25, 13, 23.9, 25]) * HOUR):
            self._records.reach("hours pass")

    async def kill(self, host):
        self._world.daemon.process.kill("killed at any moment")

    async def restart(self, host):
        self._records.reach("the daemon is restarted")
        await self._world.daemon.stop()

    async def fill_the_disk(self, host):
        self._world.daemon.disk_full_until = self._world.clock.true + self._chance.uniform(0.05, 1.5)

    @property
    def is_waiting(self):
        """For an acknowledgement, or for a task to end."""
        return bool(self._unacknowledged) or any(claim.status not in ENDED for claim in self._records.claims.values())
