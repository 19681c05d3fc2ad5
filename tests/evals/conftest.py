import json

import pytest

from treadle.evals import results, suite
from treadle.evals.trials import Evaluation, Evaluator, Variant


@pytest.fixture
def evaluate(world):
    """Runs a suite's text on a host in this process, and gives the report."""

    async def run(text, *variants, jobs=4, keep=False):
        path, scratch = world.root / "suite.toml", world.root / "copies"
        path.write_text(text)
        scratch.mkdir(exist_ok=True)
        evaluation = Evaluation(suite.load(path), variants or [Variant()])
        async with world.running("foreground") as host:
            await Evaluator(host, evaluation, scratch, keep).run(jobs)
        return json.loads(json.dumps(results.summary(evaluation, "suite")))

    return run
