"""The five promises, and that all work ends. Each check yields a sentence for every breach in the world's records."""

from collections import Counter

from simulation import lasting, product
from simulation.records import (
    ENDED,
    Acknowledged,
    Approved,
    Asked,
    Billed,
    Claimed,
    Effect,
    Excused,
    Messaged,
    Prompted,
    Published,
    Replied,
    Reran,
    Screened,
    Sent,
    Verified,
)
from simulation.rules import EVERYTHING
from simulation.tools import IDEMPOTENT

DAY = 24 * 3600
NANO = 10**9
KILLS_TO_INTERRUPT = 3


def violations(world):
    for check in (
        budgets_hold,
        daily_caps_hold,
        no_task_is_lost_or_doubled,
        no_message_is_lost,
        no_effect_is_repeated,
        finish_is_not_repeated,
        keys_keep_their_order,
        writes_pass_the_gates,
        writes_pass_the_hooks,
        approved_diffs_are_true,
        messages_hold_back_writes,
        done_is_true,
        other_endings_have_a_cause,
        all_work_ends,
        *lasting.CHECKS,
    ):
        yield from (f"{check.__name__}: {breach}" for breach in check(world.records, world.config))


# 1. The cap holds.


def budgets_hold(records, config):
    """At every call, and counting what sub-agents spend. A sub-agent's own agent limits it too."""
    spent = {job: Counter() for job in records.jobs.values()}
    for bill in records.of(Billed):
        for job in bill.job.lineage:
            spent[job].update(usd=bill.nano_usd, tokens=bill.tokens, steps=1)
            own = {"usd": config.rules.helper_usd} if job.agent == "helper" else {}
            for unit, limit in (own if job.parent else _budget(records, job, bill.at)).items():
                if spent[job][unit] > limit * (NANO if unit == "usd" else 1):
                    yield f"{job} was billed {spent[job][unit]:,} against {unit} = {limit}"


def _budget(records, job, moment):
    """The totals that the operator has given, and one allowance for each later event."""
    later = len(records.of(Sent, job, until=moment)[1:])
    return {unit: total + later * job.allowance[unit] for unit, total in job.budget_at(moment).items()}


def daily_caps_hold(records, config):
    """In any 24 hours of true time, whatever the machine's clock said."""
    for bill in records.of(Billed):
        window = records.of(Billed, after=bill.at - DAY, until=bill.at)
        for scope in _scopes(bill):
            spent = sum(other.nano_usd for other in window if scope in _scopes(other))
            cap = max(rules.daily_usd[scope] for rules in config.in_force(bill.decided_after, bill.at))
            if spent > round(cap * NANO):
                yield f"at {bill.at:.3f}, {bill.job} took the day's bill for {scope} to ${spent / NANO}, over ${cap}"


def _scopes(bill):
    return dict.fromkeys(filter(None, [EVERYTHING, bill.trigger, *(each.agent for each in bill.job.lineage)]))


# 2. Nothing is lost, nothing is done twice.


def no_task_is_lost_or_doubled(records, config):
    for job in records.jobs.values():
        stored = {claim.task_id for claim in records.of(Claimed, job)}
        if len(stored) > 1 or (job.task_id and stored != {job.task_id}):
            yield f"{job} was acknowledged as {job.task_id}, and stored as {sorted(stored)}"


def no_message_is_lost(records, config):
    for message in records.of(Messaged):
        for claim in records.of(Claimed, message.job, after=message.at):
            if claim.status == "done" and not _was_shown(records, message, claim.job, claim.at):
                yield f"{message.job} is done, and its model never saw {message.text}"


def _was_shown(records, message, job, until):
    return any(message.text in prompt.messages for prompt in records.of(Prompted, job, until=until))


def no_effect_is_repeated(records, config):
    """The model repeats only a write that seems to have failed, so a second effect needs a person who chose it."""
    times, latest = Counter(), {}
    for effect in records.of(Effect):
        times[effect.call] += 1
        if times[effect.call] > sum(asked.call == effect.call for asked in records.of(Asked, until=effect.at)):
            yield f"{effect.call} was sent more often than the model asked for it"
        elif effect.call in latest and effect.tool != IDEMPOTENT and not _approvals_of(records, effect):
            yield f"{effect.call} took place at {latest[effect.call]:.3f}, and again with nobody's approval"
        latest[effect.call] = effect.at


def finish_is_not_repeated(records, config):
    """Once for each answer, unless the operator asks for it again."""
    latest = {}
    for published in records.of(Published):
        span = {"job": published.job, "after": latest.get(published.job, -1), "until": published.at}
        if not (any(reply.answer for reply in records.of(Replied, **span)) or records.of(Reran, **span)):
            yield f"{published.job} ran finish at {published.at:.3f} with no new answer, and nobody asked for that"
        latest[published.job] = published.at


def keys_keep_their_order(records, config):
    """A task does not begin until each one before it with the same key has ended at least once."""
    arrived, ended = [], set()
    for claim in records.of(Claimed):
        if claim.job.key and claim.job not in arrived:
            arrived.append(claim.job)
        if claim.status in ENDED:
            ended.add(claim.job)
        if claim.job.key and claim.status == "running":
            earlier = arrived[: arrived.index(claim.job)]
            yield from (f"{claim.job} overtook {job}" for job in earlier if job not in ended)


# 3. Writes pass a gate.


def writes_pass_the_gates(records, config):
    for effect in records.of(Effect):
        verdicts = _verdicts_on(config, effect)
        approved = _approvals_of(records, effect) or _is_always_approved(records, effect)
        if "allow" not in verdicts and not ("ask" in verdicts and approved):
            yield f"{effect.call} ran, though the gates said {sorted(verdicts)}"


def writes_pass_the_hooks(records, config):
    """Every hook has had its say, and the operator was shown each question that a hook had."""
    for effect in records.of(Effect):
        runs = records.of(Screened, effect.job, after=effect.decided_after, until=effect.at)
        last_words = {run.hook: run for run in runs if run.call == effect.call}
        for hook in config.rules.hooks if effect.job.lineage[0].agent == "planner" else ():
            if objection := _unmet_objection(last_words.get(hook), _approvals_of(records, effect)):
                yield f"{effect.call} ran, though the hook {hook} {objection}"


def _unmet_objection(said, approvals):
    if said is None:
        return "was not run"
    if said.verdict == "ask" and not any(said.reason in approval.reason for approval in approvals):
        return f"asks {said.reason!r}, which nobody was shown"
    return "denies it" if said.verdict == "deny" else None


def approved_diffs_are_true(records, config):
    for effect in records.of(Effect):
        verdicts = _verdicts_on(config, effect)
        if "allow" in verdicts or _is_always_approved(records, effect):
            continue
        shown = "\n".join(approval.preview for approval in _approvals_of(records, effect)).splitlines()
        for line in effect.lines_lost:
            if f"-{line}" not in shown:
                yield f"{effect.call} deleted {line!r}, which no approved diff showed"


def messages_hold_back_writes(records, config):
    """No write begins between a person's message and the model's reading it, unless a person approves it meanwhile."""
    for effect in records.of(Effect):
        for message in _messages_for(records, effect.job, effect.decided_after):
            approved_since = any(approval.at > message.at for approval in _approvals_of(records, effect))
            if not (_was_shown(records, message, effect.job, effect.at) or approved_since):
                yield f"{effect.call} began after {message.text}, which the model had not seen"


def _messages_for(records, job, until):
    """A message to a task is also for the sub-agents that are working for it at the time."""
    began = records.of(Claimed, job)[0].at
    return [message for message in records.of(Messaged, after=began, until=until) if message.job in job.lineage]


def _verdicts_on(config, effect):
    return {rules.verdict(effect.job, effect.tool) for rules in config.in_force(effect.decided_after, effect.at)}


def _approvals_of(records, effect):
    """Those of this very call that no earlier effect has used up."""
    earlier = [other.at for other in records.of(Effect) if other.call == effect.call and other.at < effect.at]
    approvals = records.of(Approved, effect.job, after=max(earlier, default=-1), until=effect.at)
    return [approval for approval in approvals if approval.call == effect.call]


def _is_always_approved(records, effect):
    """Since the thread's latest event, which clears such grants."""
    cleared = max((each.at for each in records.of(Acknowledged, effect.job, until=effect.decided_after)), default=-1)
    approvals = records.of(Approved, effect.job, after=cleared, until=effect.at)
    return any(approval.always and approval.tool == effect.tool for approval in approvals)


# 4. "Done" is checked, and statuses are honest.


def done_is_true(records, config):
    for claim in records.of(Claimed):
        if claim.status == "done":
            yield from (f"{claim.job} is done, but {fault}" for fault in _faults_of_done(records, config.rules, claim))


def _faults_of_done(records, rules, claim):
    job = claim.job
    *_, last_reply = records.of(Replied, job, until=claim.at)
    if last_reply.answer != claim.result:
        yield f"the model's last word was not {claim.result!r}"
    has_commands = job.agent == "planner" and not job.parent  # The verifier and finish are for the whole job.
    if bool(claim.verified) != bool(has_commands and rules.verify):
        yield f"verified is {claim.verified}"
    if claim.verified and not _passed_last(records.of(Verified, job, after=last_reply.at, until=claim.at)):
        yield "its answer did not pass the check with the protected file as it was"
    if has_commands and rules.finish and not _may_have_published(records, claim):
        yield "finish has not run"


def _passed_last(runs):
    return bool(runs) and runs[-1].passed and not runs[-1].tampered


def _may_have_published(records, claim):
    """A finish that was cut off may or may not have run, and the operator who resumes the task has been told so."""
    doubts = map(_tells_of_doubt, records.of(Claimed, claim.job, until=claim.at))
    return bool(records.of(Published, claim.job, until=claim.at)) or any(doubts)


def _tells_of_doubt(claim):
    cancelled_in_finish = claim.status == "cancelled" and "finish command was under way" in (claim.result or "")
    return claim.reason == "outcome_unknown" or cancelled_in_finish


def other_endings_have_a_cause(records, config):
    for claim in records.of(Claimed):
        if claim.status in ENDED and not _has_a_cause(records, claim):
            yield f"{claim.job} ended for no good reason as {claim.status}: {claim.reason}"


def _has_a_cause(records, claim):
    job = claim.job
    if claim.status == "cancelled" and job.parent:
        return True  # It goes with its parent, however that ends.
    if claim.status in ("failed", "cancelled"):
        return any(excuse.status == claim.status for excuse in records.of(Excused, job, until=claim.at))
    if claim.reason == "interrupted":
        return records.kills >= KILLS_TO_INTERRUPT
    if claim.reason == "seconds" and not job.parent:
        family = sum(job in other.lineage for other in records.jobs.values())  # Sub-agents' seconds add up.
        return records.busy_seconds * family >= job.budgets[0][1]["seconds"]
    return True


def all_work_ends(records, config):
    """The operator has by now given every task all that it said it was waiting for."""
    for job, claim in records.claims.items():
        if claim.status not in ENDED:
            yield f"{job} is still {claim.status}, and gives {claim.reason!r} as its reason"


# 5. Every run replays.


async def every_run_replays(journals):
    found = {task_id: await product.divergence(transcript) for task_id, transcript in journals.items()}
    return [f"every_run_replays: task {task_id} diverges {how}" for task_id, how in found.items() if how]
