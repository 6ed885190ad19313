"""One run of `conformance`: asking first, running each test, and saying what came of it."""

import getpass
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

import nodepools
from nodepools._cli import output
from nodepools._cli.exits import Exit
from nodepools._cli.request import confirm, require_terminal
from nodepools._cli.targets import take_access
from nodepools._cli.wording import for_shell
from nodepools._display.cards import Card, Status, Tone
from nodepools._display.text import duration
from nodepools._model.access import sandbox_endpoint
from nodepools._model.errors import refuse_blockers
from nodepools._model.values import counted, printable
from nodepools.testing.conformance import CHECKS, Feature, Scene
from nodepools.testing.conformance.censor import Censor
from nodepools.testing.conformance.probes import suite_for
from nodepools.testing.conformance.report import Report
from nodepools.testing.conformance.scene import new_name, sleep_on
from nodepools.testing.conformance.verdicts import Outcome, Verdict


def carry_out(
    id: str,
    verdicts: Sequence[Verdict],
    *,
    path: Path | None,
    image: str | None,
    yes: bool,
    as_json: bool,
    **given: Any,
) -> Exit:
    access, suite = take_access(given), suite_for(id)
    open_cluster = partial(nodepools.open_cluster, id, **access)
    cluster = open_cluster()
    template = {field: value for field, value in given.items() if value not in (None, [])}
    nodepools.PoolSpec("template", **template)
    path = path or Path(time.strftime("nodepools-conformance-%Y%m%d-%H%M%S.json"))
    if not yes:
        require_terminal("create billable pools without being asked")

    info = cluster.describe()
    template = suite.template(cluster, template)
    plan = cluster.plan("ensure_pool", nodepools.PoolSpec(new_name(), size=1, **template))
    refuse_blockers("create a pool", plan.findings)
    censor = _censor(info, cluster.describe_pools(), access, given, image)
    image = image or suite.image
    output.show(_notice(cluster, verdicts, template, image, path), err=True)
    if not yes:
        confirm("Create billable pools?")

    own_endpoint = bool(access["endpoint"] or sandbox_endpoint())
    cloud = cluster.id.partition(":")[0]
    report = Report(cloud, own_endpoint, info.version, suite.packages, verdicts, censor)
    sleep = partial(sleep_on, cluster._runtime.clock)
    _run_all(report, path, lambda: Scene(open_cluster, sleep, template, image=image), as_json)
    if as_json:
        output.show_json(
            [_as_json(each) for each in verdicts if each.outcome is not Outcome.NOT_RUN]
        )
    return Exit.FAILED if any(each.is_failure for each in verdicts) else Exit.DONE


def chosen(parts: list[str], id: str | None) -> list[Verdict]:
    """Probes come first: they explain the checks that fail."""
    probes = suite_for(id).probes if id else {}
    every = [Verdict(f"probe:{name}", probe) for name, probe in probes.items()]
    every += [Verdict(name, check) for name, check in CHECKS.items() if check.applies(Feature.ALL)]
    parts = [part.lower().replace("-", "_").replace(" ", "_") for part in parts]
    for part in parts:
        if not any(part in each.name for each in every):
            raise click.UsageError(f"Nothing has {part!r} in its name. --list names what there is.")
    return [each for each in every if not parts or any(part in each.name for part in parts)]


def _notice(
    cluster: nodepools.Cluster,
    verdicts: Sequence[Verdict],
    template: dict[str, Any],
    image: str,
    path: Path,
) -> Card:
    to_run = [each for each in verdicts if each.outcome is Outcome.NOT_RUN]
    probes = sum(each.is_probe for each in to_run)
    tests = f"{counted(probes, 'probe')} and {counted(len(to_run) - probes, 'check')}"
    kind = template.get("machine_type") or "the default type"
    lines = [
        f"They create and delete tainted pools, with up to four machines of {kind} at a time.",
        f"Some run two pods of {image} there, in a namespace of their own.",
        "They run one after another, and each takes some minutes.",
        f"The report goes to {path}.",
    ]
    status = Status(f"{tests} will run in {cluster.id}. The cloud will bill you.", Tone.BUSY)
    return Card("", status, blocks=lines)


def _censor(
    cluster: nodepools.ClusterInfo, pools: Sequence[nodepools.PoolInfo], *given: object
) -> Censor:
    censor = Censor()
    censor.learn(cluster.id.partition(":")[2], cluster.name, [pool.name for pool in pools], given)
    censor.learn_from([cluster.raw, *(pool.raw for pool in pools)])
    for local in (Path.cwd, Path.home, getpass.getuser):
        with suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name.
            censor.learn(str(local()))
    return censor


def _run_all(report: Report, path: Path, new_scene: Callable[[], Scene], as_json: bool) -> None:
    try:
        report.write(path)
    except OSError as error:
        raise nodepools.InvalidInputError(f"Cannot write the report: {error}") from error
    try:
        for verdict in report.verdicts:
            if verdict.outcome is Outcome.NOT_RUN:
                _run(verdict, new_scene(), partial(_save, report, path))
            output.show(_card(verdict), err=as_json)
            if verdict.leftovers:
                break
    finally:
        output.show(Card(_summary(report.verdicts)), err=as_json)
        output.warn(f"The report is in {path}. Read it, and then please send it to us.")


def _run(verdict: Verdict, scene: Scene, save: Callable[[], None]) -> None:
    try:
        with verdict.cleaning_up(scene):
            try:
                verdict.reach(scene)
            except KeyboardInterrupt:
                pools = ", ".join(scene.names) or "none"
                output.warn(f"Stopping once its pools are deleted: {pools}")
                scene.await_creation()
                raise
            finally:
                save()
    finally:
        save()
        if scene.names:
            pools = f"{scene.open_cluster().id} {' '.join(scene.names)}"
            output.warn(f"Pools may be left, and billed. Run: nodepools delete {pools} --no-drain")
        for what in scene.undoing:
            output.warn(f"Make sure that {what} is gone.")


def _save(report: Report, path: Path) -> None:
    try:
        report.write(path)
    except OSError as error:
        output.warn(f"Cannot write the report: {error}")


def _summary(verdicts: Sequence[Verdict]) -> str:
    probes = Counter(each.outcome for each in verdicts if each.is_probe)
    checks = [each.outcome is Outcome.PASSED for each in verdicts if not each.is_probe]
    answers = ", ".join(f"{count} {outcome}" for outcome, count in probes.most_common())
    lines = [f"Probes: {answers}."] if probes else []
    lines += [f"{sum(checks)} of {counted(len(checks), 'check')} passed."] if checks else []
    return " ".join(lines)


def _failure(verdict: Verdict) -> str | None:
    errors = {"": verdict.error, "Cleaning up failed: ": verdict.cleanup_error}
    words = [f"{when}{type(e).__name__}: {for_shell(e)}" for when, e in errors.items() if e]
    return " ".join(words) or None


def _as_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "check": verdict.name,
        "passed": not verdict.is_failure,
        "outcome": verdict.outcome,
        "saw": verdict.saw,
        "failure": _failure(verdict),
        "seconds": verdict.seconds,
        "leftovers": verdict.leftovers,
    }


def _card(verdict: Verdict) -> Card:
    is_good = verdict.outcome in (Outcome.PASSED, Outcome.AS_ASSUMED)
    tone = Tone.BAD if verdict.is_failure else Tone.GOOD if is_good else Tone.BUSY
    texts = (verdict.saw, _failure(verdict), getattr(verdict.test, "why_not", None))
    blocks = [printable(line) for text in texts if text for line in text.splitlines()]
    time_taken = duration(verdict.seconds) if verdict.seconds else ""
    return Card(verdict.name, Status(verdict.outcome, tone), time_taken, blocks)
