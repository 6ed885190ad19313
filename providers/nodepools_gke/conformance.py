"""What the adapter assumes of GKE, and how `nodepools conformance` asks GKE about each."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from nodepools import Autoscaling, OperationFailedError
from nodepools.provider import Json, Poll, at, merged, unless_missing
from nodepools.testing.conformance import CloudSuite, Inconclusive, Lab, LabPool, Seen
from nodepools_gke import specs
from nodepools_gke.client import GkeClient
from nodepools_gke.groups import groups_of
from nodepools_gke.ids import resource_name
from nodepools_gke.operations import poll_of, start

GkeLab: TypeAlias = Lab[GkeClient]

SUITE = CloudSuite(packages=("google-cloud-container", "google-auth"), image="gke.gcr.io/pause:3.8")
probe = SUITE.probe

_BUSY = "operation"
_FLEX = "flex.?start|queued.?provisioning"
_BOUNDS = {"enabled": True, "total_max_node_count": 1}

# Operations


@probe("A cluster takes operations on two pools at once.", "one-operation")
def two_pools_change_at_once(lab: GkeLab) -> Seen:
    one, other = _zonal(lab), _zonal(lab)
    grow = partial(_call, one, "set_node_pool_size", node_count=1)
    refusal = lab.refusal_during(grow, lambda: _label(other, {"n": "1"}), _BUSY)
    return not refusal, refusal or "Both were accepted."


@probe("A change of autoscaling holds only its own pool.", "autoscaling-locks-cluster")
def autoscaling_holds_only_its_pool(lab: GkeLab) -> Seen:
    one, other = _zonal(lab), _zonal(lab)
    autoscale = partial(_call, one, "set_node_pool_autoscaling", autoscaling=_BOUNDS)
    refusal = lab.refusal_during(autoscale, lambda: _label(other, {"n": "1"}), _BUSY)
    return not refusal, refusal or "Both were accepted."


@probe("A 404 says what is missing.", "terse-errors")
def a_404_names_what_is_missing(lab: GkeLab) -> Seen:
    pool = replace(lab.id, pool=lab.unused_name())
    words = lab.absence(lambda: lab.client.call("get_node_pool", pool, name=resource_name(pool)))
    return f'node pool "{pool.pool}"' in words, words


@probe("The operation that changes labels counts no nodes in `NODES_TOTAL`.")
def a_change_of_labels_counts_no_nodes(lab: GkeLab) -> Seen:
    pool, labels = _zonal(lab, 1), {"labels": {"n": "1"}}
    request = {"name": resource_name(pool.id), "labels": labels}
    started = lab.ask(lambda: lab.client.call("update_node_pool", pool.id, **request))
    lab.follow(poll_of(lab.client, pool.id, started))
    name = f"{_location(lab)}/operations/{started['name']}"
    ended = lab.ask(lambda: lab.client.call("get_operation", pool.id, name=name))
    metrics = {m["name"]: m.get("intValue", 0) for m in at(ended, "progress.metrics") or ()}
    count = int(metrics.get("NODES_TOTAL", 0))
    return count == 0, f"It is of the type {ended['operationType']}, and counts {count} of 1 nodes."


@probe("Compute Engine lists operations by `targetId`.")
def operations_are_listed_by_their_target(lab: GkeLab) -> Seen:
    (group,) = groups_of(_zonal(lab).read())
    lab.do(group.resizing(lab.client, "", 0).send)
    path = f"projects/{group.project}/zones/{group.zone}/operations"
    found = lab.ask(lambda: lab.client.items("GET", path, filter=f"targetId={group.id}"))
    targets = {str(each.get("targetId")) for each in found}
    return targets == {group.id}, f"It lists {len(found)} operations, on {len(targets)} targets."


SUITE.cannot_probe(
    "a_failed_upgrade_keeps_its_count",
    "A failed upgrade keeps its count in `NODES_TOTAL`.",
    "It takes an upgrade that fails, which a client cannot bring about.",
)
SUITE.cannot_probe(
    "a_failed_delete_can_be_repeated",
    "A pool whose delete failed rests in `ERROR`, and takes another delete.",
    "It takes a load balancer that holds on to the pool's instance group.",
)

# Autoscaling


@probe("Turning autoscaling off erases the bounds.", "remembers-bounds")
def autoscaling_off_erases_the_bounds(lab: GkeLab) -> Seen:
    pool = _zonal(lab, autoscaling=Autoscaling(0, 1))
    lab.do(lambda: _call(pool, "set_node_pool_autoscaling", autoscaling={}))
    left = [name for name in pool.raw().get("autoscaling", {}) if name.endswith("Count")]
    return not left, f"What is left of them: {', '.join(left) or 'nothing'}."


@probe("`setAutoscaling` can mark a pool as auto-provisioned.")
def a_pool_can_be_marked_auto_provisioned(lab: GkeLab) -> Seen:
    if not at(lab.cluster.describe().raw, "autoscaling.enableNodeAutoprovisioning"):
        raise Inconclusive("The cluster does not provision node pools by itself.")
    pool, bounds = _zonal(lab, 1), _BOUNDS | {"autoprovisioned": True}  # An empty one might go.
    mark = partial(_call, pool, "set_node_pool_autoscaling", autoscaling=bounds)
    refusal = lab.refusal(mark, "provision")
    marked = bool(at(pool.raw(), "autoscaling.autoprovisioned"))
    return marked, refusal or f"It was accepted. The pool has the mark: {marked}."


@probe("A flex-start pool's autoscaling can be turned off.", "flex-start-stays-autoscaled")
def flex_start_autoscaling_turns_off(lab: GkeLab) -> Seen:
    pool = _flex_start(lab)
    return lab.takes(lambda: _call(pool, "set_node_pool_autoscaling", autoscaling={}), _FLEX)


@probe("GKE sets the size of a flex-start pool.", "flex-start-refuses-resize")
def a_flex_start_pool_is_resized(lab: GkeLab) -> Seen:
    pool = _flex_start(lab)
    return lab.takes(lambda: _call(pool, "set_node_pool_size", node_count=1), _FLEX)


@probe("Compute Engine resizes a flex-start pool's instance groups.")
def a_flex_start_group_is_resized(lab: GkeLab) -> Seen:
    (group,) = groups_of(_flex_start(lab).read())
    return lab.takes(group.resizing(lab.client, "", 1).send, f"{_FLEX}|resize")


# Labels


@probe("An update keeps the labels that GKE added, though it omits them.", "forgets-added-labels")
def an_update_keeps_added_labels(lab: GkeLab) -> Seen:
    gvisor = {"config": {"sandboxConfig": {"type": "GVISOR"}}}
    # The default type cannot run gVisor. No machine is started.
    pool = _zonal(lab, machine_type="n2-standard-2", native=gvisor)
    if not (added := {*(at(pool.raw(), "config.labels") or ())}):
        raise Inconclusive("GKE added no label to a pool with gVisor.")
    lab.do(lambda: _label(pool, {"n": "1"}))
    kept = added & {*at(pool.raw(), "config.labels")}
    return kept == added, f"{len(kept)} of {len(added)} stayed."


@probe("A pool takes 1,024 characters of labels, counting keys and values and no separators.")
def labels_are_limited_to_1024_characters(lab: GkeLab) -> Seen:
    pool, full = _zonal(lab), {f"k{n:03}": "v" * 60 for n in range(16)}
    if refusal := lab.refusal(lambda: _label(pool, full), "label"):
        return False, refusal
    refusal = lab.refusal(lambda: _label(pool, full | {"k000": "v" * 61}), "label")
    return bool(refusal), f"1024 were accepted. 1025: {refusal or 'accepted'}"


# Creating


@probe("A recreated pool's instance groups have new names.", "reused-group-names")
def a_recreated_pool_has_new_group_names(lab: GkeLab) -> Seen:
    old = _zonal(lab)
    (before,) = groups_of(old.read())
    (after,) = groups_of(old.recreated().read())
    reused = before.name == after.name
    return not reused, f"Its group has {'the old' if reused else 'a new'} name."


@probe("A pool's name has at most 40 characters, like a cluster's.")
def a_name_has_at_most_40_characters(lab: GkeLab) -> Seen:
    pool = replace(lab.id, pool=lab.unused_name().ljust(41, "x"))

    def delete() -> None:  # No handle can have such a name.
        if lab.ask(lambda: lab.client.listed_pool(pool)):
            request = partial(start, lab.client, pool, "delete_node_pool", name=resource_name(pool))
            lab.do(lambda: unless_missing(request))

    lab.scene.at_exit(f"the node pool {pool.pool}", delete)
    refusal = lab.refusal(lambda: _create(lab, str(pool.pool)), "name")
    return bool(refusal), refusal or "A name of 41 was accepted."


@probe("A new pool takes the version `1.X` for its newest patch.")
def a_minor_version_means_its_newest_patch(lab: GkeLab) -> Seen:
    cluster = lab.cluster.describe()
    major, minor = map(int, str(cluster.version).split(".")[:2])
    asked = f"{major}.{minor - 1}"  # The newest patch of the cluster's own may be ahead of it.
    offer = lab.ask(lambda: lab.client.call("get_server_config", lab.id, name=_location(lab)))
    channels = {each["channel"]: each.get("validVersions") for each in offer.get("channels", ())}
    valid = channels.get(at(cluster.raw, "releaseChannel.channel")) or offer["validNodeVersions"]
    if not (patches := [each for each in valid if each.startswith(f"{asked}.")]):
        raise Inconclusive("GKE no longer offers the minor version before the cluster's.")
    name = lab.scene.spec().name
    if refusal := lab.refusal(lambda: _create(lab, name, version=asked), "version"):
        return False, refusal
    patches.sort(key=lambda version: [*map(int, re.findall(r"\d+", version))])
    newest = lab.adopt(name).raw()["version"] == patches[-1]
    return newest, f"It got {'the newest' if newest else 'another'} of {len(patches)} patches."


SUITE.cannot_probe(
    "the_image_follows_the_version",
    "A node image's build follows the pool's version.",
    "It takes two runs, with a release of the image between them.",
)
SUITE.cannot_probe(
    "a_pod_range_outlives_its_pool",
    "A pod range that GKE made for a pool outlives it while a clone uses the range.",
    "It takes adding a range to the cluster's subnet, where it might stay.",
)
SUITE.cannot_probe(
    "the_documented_permissions_are_the_ones_checked",
    "The documented permissions for Compute Engine, service accounts and the DNS endpoint suffice.",
    "It takes a second identity, and granting it a role.",
)


def _location(lab: GkeLab) -> str:
    return resource_name(replace(lab.id, parts=lab.id.parts[:2]))


def _zone(lab: GkeLab) -> str:
    return str((lab.scene.template.get("zones") or lab.cluster.describe().raw["locations"])[0])


def _zonal(lab: GkeLab, size: int = 0, **fields: Any) -> LabPool:
    """GKE counts machines in each zone, so a pool in one zone is the smallest."""
    return lab.pool(size, zones=[_zone(lab)], **fields)


def _flex_start(lab: GkeLab) -> LabPool:
    native = {
        "config": {
            "flexStart": True,
            "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"},
        },
        "management": {"autoRepair": False, "autoUpgrade": True},
    }
    try:
        return _zonal(lab, autoscaling=Autoscaling(0, 1), native=native)
    except OperationFailedError as error:
        raise Inconclusive(f"It takes a machine type that offers flex start. {error}") from error


def _call(pool: LabPool, method: str, **request: object) -> Poll:
    return start(pool.lab.client, pool.id, method, name=resource_name(pool.id), **request)


def _label(pool: LabPool, labels: Json) -> Poll:
    return _call(pool, "update_node_pool", labels={"labels": labels})


def _create(lab: GkeLab, name: str, **fields: object) -> Poll:
    """Create an empty pool, with nothing checked or filled in by the adapter."""
    body = merged(lab.scene.template.get("native", {}), {"name": name, **fields})
    pool = specs.message(body | {"locations": [_zone(lab)]})
    request = {"parent": resource_name(lab.id), "node_pool": pool}
    return start(lab.client, lab.id, "create_node_pool", **request)
