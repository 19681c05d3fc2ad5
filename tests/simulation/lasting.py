"""The invariants of jobs that last: events, questions, timers and notes. See `invariants` for their form."""

from simulation.records import (
    Acknowledged,
    Answered,
    Called,
    Claimed,
    Effect,
    Prompted,
    Published,
    Replied,
    Told,
)

TOLD_OF_AN_ANSWER = "The user answered: "


def no_event_is_lost(records, config):
    for sent in records.of(Acknowledged):
        if sent.event.name not in _first_readings(records, sent.job):
            yield f"{sent.event} was acknowledged, and the model of {sent.job} never saw it"


def events_come_once_and_in_order(records, config):
    """In each request, and in the order in which the model first saw them."""
    for job in records.jobs.values():
        order = [event.name for event in job.events]
        steps = (prompt for prompt in records.of(Prompted, job) if prompt.is_step)
        for seen in {*(prompt.events for prompt in steps), _first_readings(records, job)}:
            if list(seen) != [name for name in order if name in seen]:
                yield f"{job} was sent {order}, and its model saw {list(seen)}"


def _first_readings(records, job):
    return tuple(dict.fromkeys(name for each in records.of(Prompted, job) if each.is_step for name in each.events))


def each_turn_is_finished(records, config):
    """A thread that is done has run finish since its last answer, or a person was told that it may have."""
    for job, claim in records.claims.items():
        if job.events and claim.status == "done" and job.agent == "planner" and config.rules.finish:
            answered = records.of(Replied, job)[-1].at
            doubted = any(each.reason == "outcome_unknown" for each in records.of(Claimed, job))
            if not (records.of(Published, job, after=answered) or doubted):
                yield f"{job} is done, and finish has not run since its last answer"


def strangers_reach_no_drop_in(records, config):
    """Nor through a sub-agent that began after their event."""
    for effect in records.of(Effect):
        root, *below = effect.job.lineage
        since = records.of(Claimed, below[0])[0].at if below else effect.decided_after
        strangers = [each.event for each in records.of(Acknowledged, root, until=since) if each.event.untrusted]
        if strangers and effect.tool.startswith("bank__"):
            yield f"{effect.call} ran after {strangers[0]}, which a stranger wrote"


def only_a_person_answers(records, config):
    for told, asked in _results_of(records, "ask_user"):
        answers = [each.text for each in records.of(Answered, told.job) if each.question == asked.arguments["question"]]
        if told.text.startswith(TOLD_OF_AN_ANSWER) and told.text.removeprefix(TOLD_OF_AN_ANSWER) not in answers:
            yield f"{told.job} was told {told.text!r}, and the operator said {answers}"


def no_answer_is_lost(records, config):
    for told, asked in _results_of(records, "ask_user"):
        for answer in records.of(Answered, told.job):
            is_its_answer = answer.acknowledged and answer.question == asked.arguments["question"]
            if is_its_answer and answer.text not in told.text and not told.is_error:
                yield f"{told.job} was answered {answer.text}, and told {told.text!r}"


def waits_last_their_time(records, config):
    """Unless the model is told that one was cut short. A clock that steps forward brings the end nearer."""
    for told, began in _results_of(records, "wait"):
        is_whole = not told.is_error and "until" not in told.text
        if is_whole and told.at - began.at < began.arguments["seconds"] and not records.clock_has_stepped:
            yield f"{told.job} was told {told.text!r} after {told.at - began.at:.3f} s"


def no_note_is_lost_or_doubled(records, config):
    for told, asked in _results_of(records, "remember"):
        name, agent = asked.arguments["name"], told.job.agent
        if told.is_error:
            continue
        if (copies := records.notes.count((agent, name))) != 1:
            yield f"{told.job} was told that {name} was kept, and the store has {copies} of it"
        for job in _begun_after(records, told.at):
            prompts = records.of(Prompted, job)
            if job.agent == agent and prompts and name not in prompts[0].notes:
                yield f"{job} began after {name} was kept, and was not shown it"


def _begun_after(records, moment):
    return [job for job in records.claims if not job.parent and records.of(Claimed, job)[0].at > moment]


def _results_of(records, tool):
    """What the model was told of each such call, and the call."""
    calls = {call.call_id: call for call in records.of(Called) if call.tool == tool}
    return [(told, calls[told.call_id]) for told in records.of(Told) if told.call_id in calls]


CHECKS = (
    no_event_is_lost,
    events_come_once_and_in_order,
    each_turn_is_finished,
    strangers_reach_no_drop_in,
    only_a_person_answers,
    no_answer_is_lost,
    waits_last_their_time,
    no_note_is_lost_or_doubled,
)
