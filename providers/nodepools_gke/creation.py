"""Creating a pool."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nodepools import Finding, FindingCode, InvalidInputError, PoolSpec
from nodepools.provider import Change, ClusterState, Poll, PoolState, ResourceId, at, read_record
from nodepools_gke import clones, flex_start, operations, records, specs
from nodepools_gke.api import GkeApi, Json, named
from nodepools_gke.errors import well_formed
from nodepools_gke.ids import resource_name
from nodepools_gke.sizing import autoscaling_settings


def create_pool(
    api: GkeApi,
    cluster: ResourceId,
    state: ClusterState,
    spec: PoolSpec,
    marks: Mapping[str, str],
    like: PoolState | None,
) -> Change:
    pool, marks = replace(cluster, pool=spec.name), records.clone_marks(marks)
    body = specs.new_pool(spec, marks, like.spec if like else None)
    findings: list[Finding] = []
    if like:
        body = clones.clone(like, body)
        findings += clones.about_clone(str(pool), state, like, body)
    records.require_room(pool, at(body, "config.labels"))
    zones = len(body.get("locations") or state.raw.get("locations", ())) or 1
    size, bounds = spec.size or 0, spec.autoscaling
    if flex_start.is_flex_start(body):
        record = read_record(marks)
        if not (bounds := bounds or (record and record.autoscaling) or False):
            raise InvalidInputError("A flex-start pool needs PoolSpec.autoscaling.")
        if size and flex_start.is_queued(body):
            raise flex_start.cannot_grow(pool, "Give the spec size=0.")
        size = 0
    body["initialNodeCount"], rest = divmod(size, zones)
    if bounds:
        body["autoscaling"] = autoscaling_settings(
            bounds, records.recorded_detail(marks), zones, body
        )
    if rest:
        message = (
            f"A size of {size} does not divide among {zones} zones, so {pool} starts with "
            f"{body['initialNodeCount']} in each and then grows by {rest}."
        )
        findings.append(Finding(FindingCode.UNEVEN_ZONES, message, (str(pool),)))
    return Change(
        "create the pool",
        partial(_send, api, pool, specs.normalised(body), like),
        tuple(findings),
        partial(operations.last_failure, api, pool, "create_node_pool"),
    )


def _send(api: GkeApi, pool: ResourceId, body: Json, like: PoolState | None) -> Poll:
    parent = resource_name(pool.cluster)
    # The SDK drops the fields that are newer than itself, and one may be a security setting.
    if like and (whole := _with_newer_fields(api, replace(pool, pool=like.key), body)) != body:
        started = api.rest("container", "POST", f"v1/{parent}/nodePools", {"nodePool": whole})
        return operations.follow(api, pool, started)
    request = {"parent": parent, "node_pool": specs.message(body)}
    return operations.start(api, pool, "create_node_pool", **request)


def _with_newer_fields(api: GkeApi, old: ResourceId, body: Json) -> Json:
    described = named(api.rest("container", "GET", f"v1/{resource_name(old)}"), old)
    with well_formed(str(old)):
        known = specs.normalised(described, ignore_unknown=True)
        return clones.with_unknown_fields(body, known, described)
