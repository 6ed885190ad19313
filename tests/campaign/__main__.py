"""`python -m tests.campaign`: run many schedules, or replay one."""

import argparse
import itertools
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.campaign.scenarios import SCENARIOS
from tests.campaign.schedule import Seed, run
from tests.inside import CLOUDS

_NO_METADATA_SERVERS = (
    "AWS_EC2_METADATA_DISABLED",
    "ALIBABA_CLOUD_ECS_METADATA_DISABLED",
    "NO_GCE_CHECK",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign")
    parser.add_argument("seed", nargs="?", type=Seed.parse, help="replay this one, and tell all")
    parser.add_argument("--schedules", type=int, default=10_000, help="how many to draw")
    parser.add_argument("--first", type=int, default=0, help="the lowest number to draw from")
    parser.add_argument("--no-sweep", action="store_true", help="skip dying after every request")
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=CLOUDS)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    # The SDKs scan the environment at every request, and must find no proxy or credentials there.
    os.environ.clear()
    os.environ.update(dict.fromkeys(_NO_METADATA_SERVERS, "true"))
    outcomes = [replay(options.seed)] if options.seed else campaign(options)
    sys.exit(report(outcomes))


def replay(seed):
    outcome = run(seed)
    print(*outcome.story, sep="\n")
    return outcome


def campaign(options):
    pairs = itertools.product(options.clouds, options.scenarios)
    pairs = [(cloud, name) for cloud, name in pairs if cloud in SCENARIOS[name].clouds]
    if not pairs:
        sys.exit("Those clouds have none of those scenarios' kinds of pool.")
    with ProcessPoolExecutor(options.workers) as workers:
        for outcomes in workers.map(sweep, [] if options.no_sweep else pairs):
            yield from outcomes
        seeds = (Seed(*pair, number) for number in itertools.count(options.first) for pair in pairs)
        drawn = itertools.islice(seeds, options.schedules)
        yield from workers.map(run, drawn, chunksize=4)


def sweep(pair):
    """Kill the caller after its first request, then its second, until it lives to finish."""
    outcomes = [run(Seed(*pair, 1, kill=True))]
    while "killed" in outcomes[-1].happened:
        outcomes.append(run(Seed(*pair, len(outcomes) + 1, kill=True)))
    return outcomes


def report(outcomes):
    """Print each violation as it comes and the totals at the end. Return whether there was any."""
    faults, kinds, violations = Counter(), Counter(), 0
    for outcome in outcomes:
        faults.update(set(outcome.happened))
        kinds[outcome.seed.kill] += 1
        if outcome.violation:
            violations += 1
            print(f"python -m tests.campaign {outcome.seed}\n    {outcome.violation}", flush=True)
        if kinds.total() % 500 == 0:
            print(f"{kinds.total()} schedules so far", file=sys.stderr)
    print(f"{kinds.total()} schedules ({kinds[True]} in the sweep), {violations} violations")
    print("Schedules with each fault:", dict(faults.most_common()))
    return violations > 0


if __name__ == "__main__":
    main()
