"""What the adapter assumes of AKS, and how `nodepools conformance` asks AKS about each."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from nodepools import Autoscaling
from nodepools.provider import Json, MachineState, Missing, Poll, at, unless_refused, without
from nodepools.testing.conformance import (
    KEEP_OUT,
    App,
    CloudSuite,
    Inconclusive,
    Lab,
    LabPool,
    Seen,
)
from nodepools_aks import shapes, specs
from nodepools_aks.access import kube_access
from nodepools_aks.client import AksClient
from nodepools_aks.ids import arm_id
from nodepools_aks.operations import LATEST, Kind, start

AksLab: TypeAlias = Lab[AksClient]

SUITE = CloudSuite(
    packages=("azure-mgmt-containerservice", "azure-core", "azure-identity"),
    image="mcr.microsoft.com/oss/kubernetes/pause:3.6",
)
probe = SUITE.probe

_CONDITION = "precondition|etag|412"
_DRAIN = "drain|evict|disruption"
_AUTOSCALING_OFF: Json = {"enableAutoScaling": False, "minCount": None, "maxCount": None}
_DEALLOCATE = {"scaleDownMode": "Deallocate", "osDiskType": "Managed"}

# Conditions


@probe("`If-Match` takes an `eTag` in quotes, and refuses an earlier one.", "literal-etags")
def if_match_takes_a_quoted_etag(lab: AksLab) -> Seen:
    return _if_match_holds(lab, '"{}"')


@probe("`If-Match` takes an `eTag` without quotes, and refuses an earlier one.")
def if_match_takes_a_bare_etag(lab: AksLab) -> Seen:
    return _if_match_holds(lab, "{}")


@probe("A pool's description has an `eTag`.", "no-etags")
def a_pool_has_an_etag(lab: AksLab) -> Seen:
    has = bool(_properties(lab.pool()).get("eTag"))
    return has, "It has one." if has else "It has none."


# Updates


@probe("A `PUT` clears the properties that it leaves out.", "keeps-omitted")
def a_put_replaces_the_pool_whole(lab: AksLab) -> Seen:
    pool = lab.pool(labels={"team": "data"})
    lab.do(lambda: _put(pool, nodeLabels=None))
    kept = "team" in _properties(pool).get("nodeLabels", {})
    return not kept, f"The labels that were left out {'stayed' if kept else 'went'}."


@probe("One `PUT` can turn autoscaling off and change the count.", "strict-sizing")
def size_and_autoscaling_change_together(lab: AksLab) -> Seen:
    pool = lab.pool(1, autoscaling=Autoscaling(1, 2))
    return lab.takes(lambda: _put(pool, count=0, **_AUTOSCALING_OFF), "count|auto.?scal")


@probe("The `PUT` that turns autoscaling off needs no count.", "needs-count")
def autoscaling_turns_off_without_a_count(lab: AksLab) -> Seen:
    pool = lab.pool(autoscaling=Autoscaling(0, 1))
    return lab.takes(lambda: _put(pool, count=None, **_AUTOSCALING_OFF), "count")


@probe("A `PUT` without a count keeps the count or is refused, also as it turns autoscaling off.")
def a_put_without_a_count_keeps_it(lab: AksLab) -> Seen:
    pool, counts = lab.pool(2, autoscaling=Autoscaling(1, 3)), []
    for change in ({"tags": {"n": "1"}}, _AUTOSCALING_OFF):
        lab.refusal(partial(_put, pool, count=None, **change), "count")
        counts.append(_properties(pool)["count"])
    return counts == [2, 2], f"The count was 2, and then {counts}."


@probe("A change of tags, labels or taints, sent without `nodeImageVersion`, reimages no node.")
def an_update_reimages_no_node(lab: AksLab) -> Seen:
    pool = lab.pool(1)

    def boots() -> list[tuple[str, str]]:
        names = [node.name for node in pool.handle.list_nodes()]
        nodes = [lab.scene.kube("GET", f"/api/v1/nodes/{name}") for name in names]
        return [(at(each, "metadata.uid"), at(each, "status.nodeInfo.bootID")) for each in nodes]

    before, taints = boots(), [str(KEEP_OUT), "tier=batch:PreferNoSchedule"]
    lab.do(lambda: _put(pool, tags={"n": "1"}, nodeLabels={"team": "data"}, nodeTaints=taints))
    same = boots() == before
    return same, f"The node has {'the same' if same else 'another'} uid and boot id."


@probe("A pool that is given no taints has none, and not an empty string.", "blank-taints")
def no_taints_are_described_as_none(lab: AksLab) -> Seen:
    pool = lab.pool()  # It has no machine, so it can do without its taint.
    lab.do(lambda: _put(pool, nodeTaints=[]))
    taints = _properties(pool).get("nodeTaints", [])
    return not taints, f"Its list of taints has the length {len(taints)}."


# Machines


@probe("`deleteMachines` lowers the count.", "keeps-count")
def deleting_a_machine_lowers_the_count(lab: AksLab) -> Seen:
    count = _properties(_less_one_machine(lab))["count"]
    return count == 1, f"The count went from 2 to {count}."


@probe("Deallocated machines are listed.", "hides-deallocated")
def deallocated_machines_are_listed(lab: AksLab) -> Seen:
    listed = len(_listed_machines(_with_one_deallocated(lab)))
    return listed == 2, f"Of one running and one deallocated machine, it lists {listed}."


@probe("`count` leaves out deallocated machines.")
def the_count_leaves_out_deallocated_machines(lab: AksLab) -> Seen:
    count = _properties(_with_one_deallocated(lab))["count"]
    return count == 1, f"With one running and one deallocated machine, the count is {count}."


@probe("The machines of an empty pool are an empty list, and not a 404.", "no-empty-scale-sets")
def an_empty_pool_lists_no_machines(lab: AksLab) -> Seen:
    try:
        return not _listed_machines(lab.pool()), "It answered with a list."
    except Missing as error:
        return False, str(error)


@probe("A recreated pool's scale set has a new name.", "reused-scale-set-names")
def a_recreated_pool_has_a_new_scale_set_name(lab: AksLab) -> Seen:
    def names(pool: LabPool) -> set[str]:
        if not (groups := pool.read().groups):
            raise Inconclusive("The scale set cannot be read.")
        return {group.partition("#")[0] for group in groups}

    old = lab.pool(1)
    before = names(old)
    reused = bool(before & names(old.recreated()))
    return not reused, f"It has {'the old' if reused else 'a new'} name."


SUITE.cannot_probe(
    "a_machine_has_a_resource_id_in_every_mode",
    "In the mode `Machines`, a machine has a resource id.",
    "That mode is a preview, for which the subscription would have to be registered.",
    "no-machine-ids",
)

# Operations


@probe("A busy pool's refusal names the operation that is in progress.", "old-wording")
def a_busy_pool_names_its_operation(lab: AksLab) -> Seen:
    pool = lab.pool()
    grow, tag = partial(_put, pool, count=1), partial(_put, pool, tags={"n": "1"})
    refusal = lab.refusal_during(grow, tag, "operation|progress") or "It took a second write."
    return bool(re.search(r"an in[ -]progress .* operation", refusal)), refusal


@probe("The latest operation says what a `PUT` was for.", "no-suboperations")
def the_latest_operation_has_a_subtype(lab: AksLab) -> Seen:
    pool = lab.pool()
    lab.do(lambda: _put(pool, tags={"n": "1"}))
    kind, subtype = _latest_operation(pool)
    fits = subtype and re.fullmatch(Kind.UPDATE.value, f"{kind}/{subtype}", re.IGNORECASE)
    return bool(fits), f"A change of tags is {kind}, of the subtype {subtype or 'none'}."


@probe("The type of a `deleteMachines` operation has the words Delete and Machine.")
def deleting_machines_has_its_own_operation_type(lab: AksLab) -> Seen:
    kind, subtype = _latest_operation(_less_one_machine(lab))
    fits = re.fullmatch(Kind.DELETE_MACHINES.value, f"{kind}/{subtype}", re.IGNORECASE)
    return bool(fits), f"It is {kind}, of the subtype {subtype or 'none'}."


@probe("A failed update leaves the properties that it asked for.", "rolls-back")
def a_failed_shrink_keeps_its_count(lab: AksLab) -> Seen:
    pool, _ = _undrainable(lab)
    if not lab.refusal(lambda: _put(pool, count=0), _DRAIN):
        raise Inconclusive("The shrink went past a budget that allows no eviction.")
    count = _properties(pool)["count"]
    return count == 0, f"After a failed shrink from 1 to 0, the count is {count}."


@probe("A pool whose delete failed rests in `Failed`, and takes another delete.")
def a_failed_delete_can_be_repeated(lab: AksLab) -> Seen:
    pool, app = _undrainable(lab)
    delete = partial(start, lab.client, lab.client.sdk.agent_pools.begin_delete, pool.id)
    if not lab.refusal(delete, _DRAIN):
        raise Inconclusive("The delete went past a budget that allows no eviction.")
    state = _properties(pool)["provisioningState"]
    app.delete()
    lab.until(lambda: not app.pods(), "the app's pods to go")
    refusal = lab.refusal(delete, "")
    return state == "Failed" and not refusal, f"It was {state}. Again: {refusal or 'accepted'}"


# Reading


@probe("A missing cluster is `ResourceNotFound` to its pools.", "parent-not-found")
def a_missing_cluster_is_not_found(lab: AksLab) -> Seen:
    nothing = replace(lab.id, parts=(*lab.id.parts[:2], lab.unused_name()), pool="none")
    words = lab.absence(lambda: lab.client.get(lab.client.sdk.agent_pools.get, nothing, dict))
    return words.startswith("ResourceNotFound"), words


@probe("A short list comes on one page.", "short-pages")
def a_short_list_has_one_page(lab: AksLab) -> Seen:
    ours = {lab.pool().name for _ in range(3)}
    pages = lab.ask(lambda: [*next(lab.client.sdk.agent_pools.list(*lab.id.parts[1:]).by_page())])
    shown = len(ours & {each.name for each in pages})
    return shown == 3, f"The first page has {shown} of 3 new pools."


@probe("The kubeconfig of a local account has a client certificate.", "token-only")
def a_local_account_has_a_client_certificate(lab: AksLab) -> Seen:
    if at(lab.cluster.describe().raw, "properties.aadProfile"):
        raise Inconclusive("The cluster uses Entra ID.")
    has = bool(lab.ask(lambda: kube_access(lab.client, lab.id)).client_pem)
    return has, "It has one." if has else "It has only a token."


# Locks and permissions

SUITE.cannot_probe(
    "a_list_of_locks_has_the_inherited_ones",
    "A list of locks has those of the scopes above.",
    "It takes a lock on the cluster's resource group, which would hold for all that is in it.",
    "no-inherited-locks",
)
SUITE.cannot_probe(
    "a_lock_below_protects_the_cluster",
    "A lock on a pool, or on anything in the node resource group, stops the cluster's deletion.",
    "It takes deleting the cluster.",
)
SUITE.cannot_probe(
    "the_documented_actions_are_the_ones_checked",
    "The documented actions for subnets and operations are the ones that Azure checks.",
    "It takes a second identity, and assigning it a role.",
)


def _properties(pool: LabPool) -> Json:
    return dict(pool.raw()["properties"])


def _if_match_holds(lab: AksLab, spelling: str) -> Seen:
    pool, sent = lab.pool(), []

    def put_as_read() -> Poll | None:
        if not (etag := _properties(pool).get("eTag")):
            raise Inconclusive("The pool has no eTag.")
        sent.append(spelling.format(etag.strip('"')))
        return _put(pool, sent[-1], tags={"n": "1"})

    if refusal := lab.refusal(put_as_read, _CONDITION):
        return False, f"The current one: {refusal}"
    refusal = lab.refusal(lambda: _put(pool, sent[-1], tags={"n": "2"}), _CONDITION)
    return bool(refusal), f"The current one was accepted. The earlier one: {refusal or 'accepted'}"


def _put(pool: LabPool, if_match: str = "", **changes: Any) -> Poll | None:
    """Send the pool as it is, but for `changes`. None leaves a property out."""
    left_out = [name for name, value in changes.items() if value is None]
    body = {"properties": without(specs.writable(_properties(pool)) | changes, *left_out)}
    client, headers = pool.lab.client, {"If-Match": if_match} if if_match else {}
    method = client.sdk.agent_pools.begin_create_or_update
    return start(client, method, pool.id, body, headers=headers)


def _listed_machines(pool: LabPool) -> list[Json]:
    client: AksClient = pool.lab.client
    return pool.lab.ask(lambda: client.list_all(client.sdk.machines.list, pool.id, shapes.MACHINE))


def _latest_operation(pool: LabPool) -> tuple[str, str]:
    read = partial(pool.lab.client.get_at, f"{arm_id(pool.id)}/{LATEST}", pool.id, shapes.OPERATION)
    if not (latest := pool.lab.ask(lambda: unless_refused(read))):
        raise Inconclusive("The preview of the API does not answer.")
    return latest.get("operationType", ""), latest.get("subOperationType", "")


def _less_one_machine(lab: AksLab) -> LabPool:
    pool = lab.pool(2)
    lab.do(pool.driver.remove_machines(pool.read(), pool.machines()[:1]).send)
    return pool


def _with_one_deallocated(lab: AksLab) -> LabPool:
    pool = lab.pool(2, native=_DEALLOCATE)
    lab.do(lambda: _put(pool, count=1))
    lab.until(lambda: any(m.state is MachineState.STOPPED for m in pool.machines()), "a stop")
    return pool


def _undrainable(lab: AksLab) -> tuple[LabPool, App]:
    """Return a pool on which AKS's own drain must fail, and the app that makes it so."""
    app = App(lab.scene)
    pool = lab.pool(1, labels=app.labels)
    app.create(max_unavailable=0)
    app.wait_until_ready()
    return pool, app
