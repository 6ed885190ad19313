"""`python -m tests.campaign`: run many schedules, or replay one."""

import argparse
import gc
import itertools
import multiprocessing
import os
import resource
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import nullcontext

from darabonba.core import DaraCore

from tests.campaign.cores import on_one_core
from tests.campaign.scenarios import SCENARIOS
from tests.campaign.schedule import DRAWN, KILL, REAL, Seed, run
from tests.inside import CLOUDS

_NO_METADATA_SERVERS = (
    "AWS_EC2_METADATA_DISABLED",
    "ALIBABA_CLOUD_ECS_METADATA_DISABLED",
    "NO_GCE_CHECK",
)
_MOST_MEGABYTES = 500
_worker = 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign")
    parser.add_argument("seed", nargs="?", type=Seed.parse, help="replay this one, and tell all")
    parser.add_argument("--schedules", type=int, default=10_000, help="how many to draw")
    parser.add_argument("--first", type=int, default=0, help="the lowest number to draw from")
    parser.add_argument("--real", type=float, default=0.03, help="the share on the real clock")
    parser.add_argument("--no-sweep", action="store_true", help="skip dying after every request")
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=CLOUDS)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    # More than the cores, since a schedule on the real clock mostly waits.
    parser.add_argument("--workers", type=int, default=3 * os.cpu_count())
    options = parser.parse_args()
    # The SDKs scan the environment at every request, and must find no proxy or credentials there.
    os.environ.clear()
    os.environ.update(dict.fromkeys(_NO_METADATA_SERVERS, "true"))
    has_failed = report([replay(options.seed)] if options.seed else campaign(options))
    if not options.seed:
        print(f"The largest worker took {(megabytes := workers_peak()):.0f} MB")
        has_failed |= megabytes >= _MOST_MEGABYTES
    sys.exit(has_failed)


def replay(seed):
    outcome = run(seed)
    print(*outcome.story, sep="\n")
    return outcome


def campaign(options):
    pairs = itertools.product(options.clouds, options.scenarios)
    pairs = [(cloud, name) for cloud, name in pairs if cloud in SCENARIOS[name].clouds]
    if not pairs:
        sys.exit("Those clouds have none of those scenarios' kinds of pool.")
    # Python 3.14's default starts a fresh process, which has neither our hash seed nor this module.
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(options.workers, context, set_up, [context.Value("i")]) as workers:
        for outcomes in workers.map(sweep, [] if options.no_sweep else pairs):
            yield from outcomes
        seeds = itertools.islice(draw(pairs, options.first, options.real), options.schedules)
        for future in as_completed(workers.submit(run_quietly, seed) for seed in seeds):
            yield future.result()


def set_up(started):
    global _worker
    with started.get_lock():
        _worker = started.value = started.value + 1
    gc.freeze()
    gc.set_threshold(50_000)  # The SDKs make millions of objects.


def draw(pairs, first, real_share):
    numbered = ((*pair, number) for number in itertools.count(first) for pair in pairs)
    for count, seed in enumerate(numbered):
        is_real = int((count + 1) * real_share) > int(count * real_share)
        yield Seed(*seed, REAL if is_real else DRAWN)


def sweep(pair):
    """Kill the caller after its first request, then its second, until it lives to finish."""
    outcomes = [run_quietly(Seed(*pair, 1, KILL))]
    while "killed" in outcomes[-1].happened:
        outcomes.append(run_quietly(Seed(*pair, len(outcomes) + 1, KILL)))
    return outcomes


def run_quietly(seed):
    """A violation on the real clock may not come again in a replay, so it keeps its story."""
    with nullcontext() if seed.mode == REAL else on_one_core(_worker):
        outcome = run(seed)
    DaraCore._sessions.clear()  # ACK's SDK keeps one for each port, and each sandbox has its own.
    if not (seed.mode == REAL and outcome.violation):
        outcome.story.clear()
    return outcome


def report(outcomes):
    """Print each violation as it comes and the totals at the end. Return whether there was any."""
    events, modes, violations = Counter(), Counter(), 0
    for outcome in outcomes:
        events.update(set(outcome.happened))
        modes[outcome.seed.mode] += 1
        if outcome.violation:
            violations += 1
            print(f"python -m tests.campaign {outcome.seed}\n    {outcome.violation}", flush=True)
            print(*(f"    | {line}" for line in outcome.story * (modes.total() > 1)), sep="\n")
        if modes.total() % 500 == 0:
            print(f"{modes.total()} schedules so far", file=sys.stderr)
    shares = f"{modes[KILL]} in the sweep, {modes[REAL]} on the real clock"
    print(f"{modes.total()} schedules ({shares}), {violations} violations")
    print("Schedules with each:", dict(sorted(events.items())))
    return violations > 0


def workers_peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6


if __name__ == "__main__":
    main()
