"""A known key stays hidden where a page, an excerpt or a command's output cuts it in two."""

import pytest

from support.model_api import say, use_all
from support.world import KEY
from treadle.config.live import LiveConfig
from treadle_servers.processes import capture, minimal_env

CUTS = range(1, len(KEY), 4)


def shows_a_piece(text, key=KEY):
    return any(key[at : at + 6] in text for at in range(len(key) - 5))


async def test_across_two_pages_or_at_either_end_of_an_excerpt(world):
    world.configure("clip.tokens = 2000")  # Or a page's size would depend on how many calls share the step.
    (world.workspace / "plain").write_text("x" * 20_000)
    world.model.will(use_all([("fs__read", {"path": "plain"})]), say("Done."))
    async with world.running():
        page = world.results(await world.run())[0]["text"].index("\n")
        calls = []
        for cut in CUTS:
            (world.workspace / f"p{cut}").write_text("x" * (page - cut) + KEY + "x" * 100)
            excerpt = KEY + "x" * (80 - cut) + "HERE" + "x" * (156 - cut) + KEY + "x" * 100
            (world.workspace / f"e{cut}").write_text("x" * 100 + excerpt)
            calls += [("fs__read", {"path": f"p{cut}", "offset": offset}) for offset in (1, 2)]
        calls.append(("fs__search", {"pattern": "HERE"}))
        world.model.will(*(use_all(calls[at : at + 4]) for at in range(0, len(calls), 4)), say("Done."))
        texts = [result["text"] for result in world.results(await world.run())]
    assert not [text[:40] + text[-150:] for text in texts if shows_a_piece(text)]
    assert sum(text.count("[redacted]") for text in texts) > 2 * len(CUTS)


@pytest.mark.parametrize("cut", CUTS)
async def test_where_the_middle_of_a_commands_output_is_dropped(world, cut):
    printed = "x" * (100 - cut) + KEY + "x" * 500 + KEY + "x" * (100 - cut)
    done = await capture(["printf", printed], env=minimal_env(), cwd="/", timeout_seconds=30, max_bytes=200)
    assert not shows_a_piece(LiveConfig(world.config, world.env).redact(done.output))


def test_a_line_of_a_private_key_and_the_middle_of_a_long_token_are_hidden_but_ordinary_words_are_not(world):
    lines = [f"{n}{'AbCdEf0123' * 6}{n}" for n in "xyz"]
    token = "".join(f"{n:03x}" for n in range(200))
    world.env |= {"OPENAI_API_KEY": "\n".join(["-----BEGIN KEY-----", *lines]), "ANTHROPIC_API_KEY": token}
    redact = LiveConfig(world.config, world.env).redact
    assert redact(f"key.pem:3:{lines[1]}\n") == "key.pem:3:[redacted]\n"
    assert redact(f"env:1:…{token[100:340]}…") == "env:1:…[redacted]…"
    for ordinary in ("loopback… for a test", "only a test-key\n", "for-loopback..."):
        assert redact(ordinary) == ordinary


def test_a_row_of_dots_is_one_cut_and_hides_the_pieces_on_both_sides():
    from treadle_servers.redaction import Redactor, _cuts

    secret, dots = "sk-0123456789abcdefghij", "." * 100
    assert list(_cuts(f"a{dots}b")) == [(1, 101)]
    assert Redactor([secret])(f"a {secret[:12]}{dots}{secret[12:]} b") == f"a [redacted]{dots}[redacted] b"
