"""Skills as people really write and arrange them."""

import pytest

from support.model_api import say, use
from treadle.runtime.front_matter import front_matter


def put_skill(folder, fields="description: Does it.", body="Do it."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\n{fields}\n---\n{body}")


def steps(count):
    return "".join(f"Step {number:05}: go on.\n" for number in range(count))


@pytest.mark.parametrize(
    ("block", "description"),
    [
        ("description: Use when: a\n  second: line", "Use when: a second: line"),
        ("description: >-\n  Folded\n  text\nargument-hint: [a] [b]", "Folded text"),
        ('description: "Quoted"\nallowed-tools: Bash(git:*), *', "Quoted"),
        ('description: "Says "hi" twice"', 'Says "hi" twice'),
        ("description: [TODO: fill in]", "[TODO: fill in]"),
        ("description: *Bold* @you `x`", "*Bold* @you `x`"),
        ("Description:Tight", "Tight"),
        ("description: |\n\tTabbed", "Tabbed"),
        ("description: One\ntwo\nname: s", "One two"),
        ("  name: s\n  description: Indented", "Indented"),
    ],
)
def test_front_matter_that_is_not_quite_yaml(block, description):
    assert " ".join(front_matter(f"<!-- note -->\n--- \n{block}\n---")["description"].split()) == description


async def test_grouped_skills_are_offered_and_those_for_people_to_start_are_not(world):
    own, shared = world.workspace / ".claude/skills", world.config / "skills"
    for folder in (own / "docs/pdf", own / "a/b/deep", own / "docs/pdf/examples/inner", shared / "team/lint"):
        put_skill(folder)
    put_skill(own / "print/pdf", "description: Prints.")
    put_skill(own / "deploy", "description: Ship: now\ndisable-model-invocation: true # mine")
    put_skill(own / "release")
    (own / "release/agents").mkdir()
    (own / "release/agents/openai.yaml").write_text("policy:\n  allow_implicit_invocation: false\n")
    put_skill(own / "small")
    (own / "small/SKILL.md").rename(own / "small/skill.md")
    world.model.will(*(use("read_skill", {"name": name}) for name in ("lint", "deploy")), say("Done."))

    task = await world.run()

    listed = [line[2:].partition(":")[0] for line in world.model.requests[0].system.splitlines() if line[:2] == "- "]
    assert listed == ["lint", "pdf", "print/pdf", "deep"]
    assert [result["is_error"] for result in world.results(task)] == [False, True]
    (warning,) = world.events(task, "task_prepared")[0]["warnings"]
    assert "small/skill.md is left out" in warning


async def test_a_long_skill_is_read_whole_and_a_huge_one_in_order(world):
    world.configure("clip.tokens = 2000")
    put_skill(world.config / "skills/long", body=steps(2500))
    put_skill(world.config / "skills/huge", body=steps(4000))
    world.model.will(*(use("read_skill", {"name": name}) for name in ("long", "huge")), say("Done."))
    long, huge = (result["text"] for result in world.results(await world.run()))
    assert long.endswith(steps(2500).strip())
    page, _, notice = huge.partition("\n\n[This is not the end")
    assert steps(3000) in page and f'read_output(id="out-2", offset={len(page)})' in notice


@pytest.mark.parametrize(
    ("lines", "kept"), [(300, steps(300).strip()), (900, "before you go on with it: s.")], ids=["whole", "named"]
)
async def test_the_skill_in_use_outlasts_every_compaction(world, lines, kept):
    world.configure(window=30_000)
    world.stub()
    put_skill(world.config / "skills/s", body=steps(lines))
    calls = iter(
        [use("read_skill", {"name": "s"}), *(use("stub__echo", {"text": f"{n}", "size": 7000}) for n in range(24))]
    )
    world.model.script = lambda request: next(calls, say("Done.")) if request.may_call else say("Some work.")

    task = await world.run()

    openings = [event["opening"] for event in world.events(task, "compacted")]
    assert task["status"] == "done" and len(openings) > 1 and all(each.count(kept) == 1 for each in openings)
