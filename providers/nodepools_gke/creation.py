"""Creating a pool."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nodepools import Finding, FindingCode, InvalidInputError, PoolSpec
from nodepools.provider import (
    Change,
    ClusterState,
    Json,
    Poll,
    PoolState,
    ResourceId,
    about_version,
    at,
    inheriting,
    merged,
    read_record,
    version_to_ask,
    well_formed,
)
from nodepools_gke import clones, flex_start, operations, specs
from nodepools_gke.client import GkeClient, named
from nodepools_gke.ids import resource_name
from nodepools_gke.marks import clone_marks, recorded_detail, require_room
from nodepools_gke.sizing import autoscaling_settings


def create_pool(
    client: GkeClient,
    cluster: ResourceId,
    state: ClusterState,
    spec: PoolSpec,
    marks: Mapping[str, str],
    like: PoolState | None,
) -> Change:
    pool, marks = replace(cluster, pool=spec.name), clone_marks(marks)
    body = specs.new_pool(inheriting(spec, like.spec if like else None), marks)
    if like:
        body = clones.clone(like, body)
    if spec.version or not body.get("version"):
        body = merged(body, {"version": version_to_ask(spec, state, like)})
    findings = list(about_version(str(pool), body.get("version"), state, like, may_lag=True))
    if like:
        findings += clones.about_clone(str(pool), spec, like, body)
    require_room(pool, at(body, "config.labels"))
    zones = len(body.get("locations") or state.raw.get("locations", ())) or 1
    size, bounds = spec.size or 0, spec.autoscaling
    if flex_start.is_flex_start(body):
        record = read_record(marks)
        if not (bounds := bounds or (record and record.autoscaling) or False):
            raise InvalidInputError("A flex-start pool needs PoolSpec.autoscaling.")
        if size and flex_start.is_queued(body):
            raise flex_start.cannot_grow(pool, "Set PoolSpec.size to 0.")
        size = 0
    body["initialNodeCount"], rest = divmod(size, zones)
    if bounds:
        body["autoscaling"] = autoscaling_settings(bounds, recorded_detail(marks), zones, body)
    if rest:
        message = (
            f"A size of {size} does not divide among {zones} zones, so {pool} starts with "
            f"{body['initialNodeCount']} in each and then grows by {rest}."
        )
        findings.append(Finding(FindingCode.UNEVEN_ZONES, message, (str(pool),)))
    send = partial(_send, client, pool, specs.normalised(body), like)
    failed_before = partial(operations.last_failure, client, pool, "create_node_pool")
    return Change("create the pool", send, tuple(findings), failed_before)


def _send(client: GkeClient, pool: ResourceId, body: Json, like: PoolState | None) -> Poll:
    parent = resource_name(pool.cluster)
    # The SDK drops the fields that are newer than itself, and one may be a security setting.
    if like and (whole := _with_newer_fields(client, replace(pool, pool=like.key), body)) != body:
        started = client.rest("container", "POST", f"v1/{parent}/nodePools", {"nodePool": whole})
        return operations.poll_of(client, pool, started)
    request = {"parent": parent, "node_pool": specs.message(body)}
    return operations.start(client, pool, "create_node_pool", **request)


def _with_newer_fields(client: GkeClient, old: ResourceId, body: Json) -> Json:
    described = named(client.rest("container", "GET", f"v1/{resource_name(old)}"), old)
    with well_formed(str(old)):
        known = specs.normalised(described, ignore_unknown=True)
        return clones.with_unknown_fields(body, known, described)
