"""Off Linux, Treadle says so before it makes anything."""

from support.replaying import in_process


async def test_on_macos_the_error_names_the_cause_and_the_remedy(world, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")

    refused = await in_process(world, "list")

    assert (refused.exit_code, "only on Linux" in refused.stderr, world.state.exists()) == (2, True, False)
