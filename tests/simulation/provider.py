"""A model that does random work, and a provider that fails now and then and keeps its own bill."""

import json
import re
import time
from itertools import count, takewhile

import anyio

from simulation.product import Breaker, Call, Failure, Reply, Usage, UserMessage
from simulation.records import Asked, Billed, Called, Excused, Job, Prompted, Replied, Told, signature
from simulation.rules import AGENTS, SPARE, USD_A_MILLION

JOB_NAME = re.compile(r"job-\d+(?:-\d+)*")
MESSAGE = re.compile(r"message-\d+")
EVENT = re.compile(r"event-\d+")
NOTE = re.compile(r"note-\d+")
LASTING_TOOLS = ("wait", "ask_user", "remember")
FRAMING_TOKENS = 8
# How each failure looks, how common it is, and whether the provider charges for it.
FAILURES = {
    "the provider is overloaded": (4, Failure(kind="transient", message="overloaded")),
    "the provider asks for a wait": (2, Failure(kind="transient", message="slow down", retry_after=200)),
    "the provider is unreachable": (2, Failure(kind="unreachable", message="no connection")),
    "a reply is cut": (4, Failure(kind="transient", message="the stream was cut", billed=True)),
    "a prompt overflows": (1, Failure(kind="overflow", message="too long")),
    "the provider refuses for good": (1, Failure(kind="fatal", message="no credit", cause="no_credit")),
}


def job_named_in(text, records):
    return records.jobs[JOB_NAME.search(text)[0]]


class Provider:
    def __init__(self, world):
        self._world, self._chance = world, world.chance("provider")
        self._mind = Mind(world)
        self._bytes_a_token = self._chance.choice([1, 3])
        self._greed = self._chance.choice([0, 0.3, 1])  # how often a reply uses all the room that it is given
        self._breakers = {}

    def model(self, info):
        key = (self._world.daemon.process, info.name)
        return Model(self, info, self._breakers.setdefault(key, Breaker(time.monotonic)))

    def prompt_tokens(self, request):
        texts = [request.prefix.system, *(tool.name for tool in request.prefix.tools), *_texts(request)]
        return sum(len(text) // self._bytes_a_token + FRAMING_TOKENS for text in texts)

    async def serve(self, model_name, request):
        world, chance = self._world, self._chance
        await world.daemon.process.go_on()
        job = job_named_in(request.messages[0].texts[0], world.records)
        self._note_what_was_sent(job, request)
        if model_name == SPARE:
            world.records.reach("a fallback model is asked", job)
        failure = self._failure(job)
        output = request.max_tokens if chance.random() < self._greed else min(60, request.max_tokens)
        usage = Usage(input=self.prompt_tokens(request), output=output)
        if not failure or failure.billed:
            rates = USD_A_MILLION[model_name]
            nano_usd = 1000 * (usage.input * rates["input"] + usage.output * rates["output"])
            world.records.add(Billed(job, nano_usd, usage.input + usage.output, job.answered_at, job.trigger))
        await anyio.sleep(chance.uniform(0.01, 0.2))
        job.answered_at = world.clock.true
        if failure:
            return failure
        if chance.random() < world.weather.provider_fails / 4:
            world.records.reach("a reply has no usage")
            usage = None
        return self._mind.reply(job, request).model_copy(update={"usage": usage})

    def _note_what_was_sent(self, job, request):
        records, text = self._world.records, " ".join(_texts(request))
        messages, events, notes = (pattern.findall(text) for pattern in (MESSAGE, EVENT, NOTE))
        is_step = bool(request.may_call and request.prefix.tools)
        records.add(Prompted(job, frozenset(messages), tuple(events), frozenset(notes), is_step))
        job.trigger = next((event.trigger for event in reversed(job.events) if event.name in events), job.trigger)
        for call, result in request.messages[-1].results:
            if call.name in LASTING_TOOLS:
                records.add(Told(job, call.id, result.text, result.is_error))
                records.reach(f"{call.name} {'is refused' if result.is_error else 'has its result'}", job)

    def _failure(self, job):
        if self._chance.random() >= self._world.weather.provider_fails:
            return None
        (situation,) = self._chance.choices(list(FAILURES), [weight for weight, _ in FAILURES.values()])
        self._world.records.reach(situation, job)
        failure = FAILURES[situation][1]
        if failure.kind not in ("transient", "unreachable"):
            self._world.records.add(Excused(job, "failed"))
        return failure


class Model:
    """The provider, behind Treadle's interface."""

    def __init__(self, provider, info, breaker):
        self._provider, self.info, self._breaker = provider, info, breaker

    async def reply(self, request, on_text):
        outcome = await self._provider.serve(self.info.name, request)
        self._breaker.record(outcome)
        return outcome

    async def count(self, request):
        return self._provider.prompt_tokens(request)

    def pause_seconds(self):
        return self._breaker.pause_seconds()


class Mind:
    """What the model says. It never means to do anything twice, but it does retry a write that seems to have failed."""

    def __init__(self, world):
        self._world, self._records, self._chance = world, world.records, world.chance("mind")
        self._numbers = count(1)
        self._lasting = world.chance("lasting").choice([0, 1.5])  # how much it likes to wait, ask and remember

    def reply(self, job, request):
        if not request.prefix.tools:
            self._records.reach("a judge is asked", job)
            return Reply(text=self._chance.choice(["PASS", "PASS", "FAIL"]))
        if not request.may_call:
            self._records.reach("a summary or checkpoint is asked for", job)
            return Reply(text="So far, so good.")
        reply = self._step(job, request)
        finished = reply.ending == "end" and not reply.calls
        self._records.add(Replied(job, reply.text if finished else None))
        return reply

    def _step(self, job, request):
        chance, steps = self._chance, self._steps_taken(job)
        if retry := self._retry(job, request):
            return Reply(calls=(retry,))
        if chance.random() < self._world.weather.provider_fails / 3:
            self._records.reach("a reply is unusable", job)
            self._records.add(Excused(job, "failed"))
            ending = chance.choice(["max_tokens", "invalid", "refusal"])
            return Reply(calls=(self._call("bank__pay", key="never meant"),), ending=ending)
        if chance.random() < 0.1 + 0.25 * steps:
            return self._last_word(job, request)
        return Reply(calls=tuple(self._work(job, request) for _ in range(chance.choice([1, 1, 2, 3]))))

    def _steps_taken(self, job):
        """A thread has many turns, so each is kept short: it begins as if a step had been taken."""
        replies = self._records.of(Replied, job)
        if not job.events:
            return len(replies)
        return 1 + len(list(takewhile(lambda reply: not reply.answer, reversed(replies))))

    def _last_word(self, job, request):
        if _offers(request, "give_up") and self._chance.random() < 0.08:
            self._records.reach("the model gives up", job)
            return Reply(calls=(self._call("give_up", reason="It cannot be done."),))
        return Reply(text=f"answer-{next(self._numbers)}")

    def _retry(self, job, request):
        """A write that it was told had failed, or one whose answer never came: its own, a parent's or a child's."""
        tools = self._world.tools
        failed = [(call.name, call.arguments) for call, result in request.messages[-1].results if result.is_error]
        doubtful = [call for call in failed if tools.askers.get(signature(*call)) is job]
        doubtful += [call for key, call in tools.unanswered.items() if job.is_in_line_with(tools.askers[key])]
        if not doubtful or self._chance.random() < 0.5:
            return None
        tool, arguments = self._chance.choice(doubtful)
        whose = "its own" if tools.askers[signature(tool, arguments)] is job else "another agent's"
        self._records.reach(f"the model repeats {whose} write", job)
        return self._write(job, tool, **arguments)

    def _work(self, job, request):
        number = next(self._numbers)
        kinds = {"bank__look": 3, "bank__pay": 5, "bank__set": 1, "fs__write": 2, "bank__chmod": 0.4}
        kinds["delegate"] = 2 * _offers(request, "delegate")
        kinds |= {tool: self._lasting * _offers(request, tool) for tool in LASTING_TOOLS}
        match self._chance.choices(list(kinds), list(kinds.values()))[0]:
            case "wait":
                return self._lasting_call(job, "wait", seconds=self._chance.choice([0.05, 0.5, 20, 100]))
            case "ask_user":
                return self._lasting_call(job, "ask_user", question=f"question-{number}")
            case "remember":
                return self._lasting_call(job, "remember", name=f"note-{number}", text="It matters.")
            case "bank__look":
                return self._call("bank__look", key=f"{job}/{number}")
            case "delegate":
                agent = self._chance.choices(AGENTS, [1, 4])[0]
                child = Job(f"{job}-{number}", agent, job.workspace, job, job.trigger, answered_at=job.answered_at)
                self._records.jobs[child.name] = child
                return self._call("delegate", prompt=f"Do {child}.", agent=agent)
            case "fs__write":
                return self._write(job, "fs__write", path=f"{job}.txt", content=f"line {number}\n")
            case tool:
                return self._write(job, tool, key=f"{job}/{number}")

    def _write(self, job, tool, **arguments):
        self._records.add(Asked(job, signature(tool, arguments)))
        self._world.tools.askers[signature(tool, arguments)] = job
        return self._call(tool, **arguments)

    def _lasting_call(self, job, tool, **arguments):
        call = self._call(tool, **arguments)
        self._records.add(Called(job, call.id, tool, arguments))
        return call

    def _call(self, tool, **arguments):
        return Call(id=f"call-{next(self._numbers)}", name=tool, arguments=arguments)


def _offers(request, name):
    return any(tool.name == name for tool in request.prefix.tools)


def _texts(request):
    for message in request.messages:
        if isinstance(message, UserMessage):
            yield from (result.text for _, result in message.results)
            yield from message.texts
        else:
            yield message.text + "".join(json.dumps(call.arguments) for call in message.calls)
