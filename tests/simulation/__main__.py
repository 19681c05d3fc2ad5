"""Run many seeds, or trace one. Exits 1 if any breaks a promise."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

from simulation.driver import simulate

MAX_SHOWN = 10


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("count", type=_positive, nargs="?", default=300, help="how many seeds (default: 300)")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the seed to begin with (default: 0)")
    parser.add_argument("--processes", type=_positive, default=1, metavar="N", help="share the seeds among N")
    parser.add_argument("--threads", action="store_true", help="give each seed 5 threads of 5 events, and a crash")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first seed that fails")
    parser.add_argument("--reached", action="store_true", help="say how many seeds reached each situation")
    parser.add_argument("--trace", type=int, metavar="SEED", help="run one seed, and print its story and journals")
    options = parser.parse_args()
    return _run_many(options) if options.trace is None else _trace(options.trace, options.threads)


def _trace(seed, threads):
    outcome = simulate(seed, trace=True, threads=threads)
    print(outcome.trace, *outcome.violations, sep="\n")
    return bool(outcome.violations)


def _run_many(options):
    began, reached, ran, failed = time.monotonic(), Counter(), 0, 0
    totals, command = Counter(), "scripts/simulate --threads" if options.threads else "scripts/simulate"
    for outcome in _outcomes(options):
        ran += 1
        totals.update(outcome.totals)
        reached.update(outcome.reached.keys())
        if outcome.violations:
            failed += 1
            print(f"Seed {outcome.seed} fails. See it with: {command} --trace {outcome.seed}")
            print(*(f"  {violation}" for violation in outcome.violations[:MAX_SHOWN]), sep="\n", flush=True)
            if not options.keep_going:
                break
    if options.reached:
        print(*(f"{seeds:7}  {situation}" for situation, seeds in sorted(reached.items())), sep="\n")
    if options.threads:
        print(", ".join(f"{number:,} {what}" for what, number in totals.items()))
    print(f"{ran} seeds in {time.monotonic() - began:.1f} s; {failed} failed.")
    return bool(failed)


def _outcomes(options):
    run, seeds = partial(simulate, threads=options.threads), range(options.first, options.first + options.count)
    if options.processes == 1:
        yield from map(run, seeds)
    else:
        with multiprocessing.Pool(options.processes) as pool:
            yield from pool.imap(run, seeds, chunksize=20)


def _positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number from 1 up")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
