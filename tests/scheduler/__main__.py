"""`python -m tests.scheduler`: try many clusters, or replay one."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from functools import cache

from tests.scheduler.trial import DOUBT, OUTCOMES, VERDICTS, WHOLE, run
from tests.support.real import SharedControlPlane


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.scheduler")
    parser.add_argument("seed", nargs="?", type=int, help="replay this one, and tell all")
    parser.add_argument("--clusters", type=int, default=300, help="how many to draw")
    parser.add_argument("--first", type=int, default=0, help="the lowest seed")
    parser.add_argument("--workers", type=int, default=2, help="each has its own control plane")
    options = parser.parse_args()
    if min(options.clusters, options.workers) < 1:
        parser.error("--clusters and --workers are at least 1")
    # The SDK must find no proxy, and look for no metadata server.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ["NO_GCE_CHECK"] = "true"
    if options.seed is not None:
        trial = try_seed(options.seed)
        print(*trial.story, sep="\n")
        sys.exit(report([trial]))
    with multiprocessing.Pool(options.workers) as workers:
        seeds = range(options.first, options.first + options.clusters)
        sys.exit(report(workers.imap_unordered(try_seed, seeds), tells_stories=True))


@cache
def control_plane():
    """Its programs end with this process."""
    return SharedControlPlane()


def try_seed(seed):
    return run(control_plane(), seed)


def report(trials, *, tells_stories=False):
    """Print each failure as it comes and the table at the end. Return whether there was any."""
    began, table, traits, failures = time.monotonic(), Counter(), Counter(), Counter()
    for count, trial in enumerate(trials, 1):
        if failure := trial.unjudged or trial.violation:
            failures["not judged" if trial.unjudged else "violations"] += 1
            # The scheduler breaks ties at random, so a replay may go another way.
            story = trial.story if tells_stories else []
            print(
                f"python -m tests.scheduler {trial.seed}", *story, failure, sep="\n    ", flush=True
            )
        if not trial.unjudged:
            table[trial.verdict, trial.outcome] += 1
            traits.update(trial.traits)
        if count % 25 == 0:
            tally = ", ".join(f"{' and '.join(key)}: {n}" for key, n in sorted(table.items()))
            print(f"{count} clusters so far. {tally}", file=sys.stderr)
    print(f"\n{'The plan said':15}", *(f"{each:>20}" for each in (*OUTCOMES, "in all")))
    for verdict in VERDICTS:
        row = [table[verdict, outcome] for outcome in OUTCOMES]
        print(f"{verdict:15}", *(f"{each:20}" for each in (*row, sum(row))))
    if doubts := sum(table[DOUBT, outcome] for outcome in OUTCOMES):
        share, came_true = doubts / table.total(), doubts - table[DOUBT, WHOLE]
        print(
            f"\nIt had a doubt in {share:.0%} of the clusters. {came_true} of {doubts} came true."
        )
    print("Clusters in which a pod with each trait had to move:", dict(traits.most_common()))
    print(
        f"{table.total()} judged, {failures['not judged']} not judged, "
        f"{failures['violations']} violations, in {time.monotonic() - began:.0f} s"
    )
    return bool(failures)


if __name__ == "__main__":
    main()
