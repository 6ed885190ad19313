"""Which Kubernetes version a new pool gets, and what its plan says of that."""

from collections.abc import Iterator

from nodepools._model.findings import Finding, FindingCode
from nodepools._model.spec import PoolSpec
from nodepools._model.versions import compare_versions, minor_of, read_version
from nodepools._model.wording import Advice, Option
from nodepools.provider.states import ClusterState, PoolState


def version_to_ask(spec: PoolSpec, cluster: ClusterState, like: PoolState | None) -> str | None:
    """Return the version to send to a cloud that lets pools lag. None leaves it to the cloud.

    A clone that is made for its image stays in its minor version, where it gets the newest patch.
    """
    before = like.spec.version if like and spec.image else None
    wanted, newest = spec.version or (before and minor_of(before)), read_version(cluster.version)
    # The newest patch of the control plane's own minor version may be ahead of it.
    return newest if wanted and newest and not compare_versions(wanted, newest) else wanted


def about_version(
    pool: str, asked: str | None, cluster: ClusterState, like: PoolState | None, *, may_lag: bool
) -> Iterator[Finding]:
    """Refuse a version that a new pool cannot have, or say how it differs from that of `like`."""
    newest = read_version(cluster.version)
    if not (newest and (version := read_version(asked or newest))):
        return
    skew = compare_versions(version, newest)
    if skew > 0:
        message = f"{pool} cannot run {version}, which is newer than its control plane, {newest}."
        fix: str = "Upgrade the control plane first."
        yield Finding(FindingCode.VERSION_SKEW, message, (pool,), fix, blocking=True)
    elif skew < 0 and not may_lag:
        message = f"{pool} cannot run {version}: a new pool gets its control plane's, {newest}."
        fix = Advice("Give ", Option("version", minor_of(newest)), ", or none.")
        yield Finding(FindingCode.VERSION_SKEW, message, (pool,), fix, blocking=True)
    elif like and like.spec.version:
        yield from _about_change(pool, version if skew else newest, newest, like, may_lag=may_lag)


def _about_change(
    pool: str, version: str, newest: str, like: PoolState, *, may_lag: bool
) -> Iterator[Finding]:
    old, before = like.spec.name, str(like.spec.version)
    step, is_patch = compare_versions(version, before), minor_of(version) == minor_of(before)
    gets = f"{pool} gets Kubernetes {version}, and {old} has {before}."
    fix: str = ""
    if step > 0 and is_patch:
        yield Finding(FindingCode.NEWER_VERSION, f"This is also a patch upgrade: {gets}", (pool,))
    elif step > 0:
        why = f"No new pool can have {minor_of(before)}, so there is"
        if may_lag:
            why = f"Once {minor_of(before)} is withdrawn, there is"
            fix = Advice("To avoid the upgrade, give ", Option("version", minor_of(before)), ".")
        message = f"This is also an upgrade: {gets} {why} no way back after {old} is deleted."
        yield Finding(FindingCode.NEWER_VERSION, message, (pool,), fix)
    elif step < 0:
        yield Finding(FindingCode.OLDER_VERSION, f"This is also a downgrade: {gets}", (pool,))
    elif minor_of(version) != minor_of(newest):
        message = (
            f"{pool} stays on Kubernetes {minor_of(version)}, behind its control plane's {newest}. "
            "The cloud refuses it if that version has been withdrawn."
        )
        fix = Advice("To upgrade too, give ", Option("version", minor_of(newest)), ".")
        yield Finding(FindingCode.OLDER_VERSION, message, (pool,), fix)
