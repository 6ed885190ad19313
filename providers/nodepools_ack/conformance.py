"""What the adapter assumes of ACK, and how `nodepools conformance` asks ACK about each."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from nodepools import AccessDeniedError, Autoscaling
from nodepools.provider import Json, Poll, at
from nodepools.testing.conformance import CloudSuite, Inconclusive, Lab, LabPool, Seen
from nodepools_ack import bodies, states, tasks
from nodepools_ack.client import LARGEST_PAGE, AckClient

AckLab: TypeAlias = Lab[AckClient]

SUITE = CloudSuite(
    packages=("alibabacloud-cs20151215", "alibabacloud-tea-openapi", "alibabacloud-credentials"),
    image="registry-cn-hangzhou.ack.aliyuncs.com/acs/pause:3.9",
)
probe = SUITE.probe

_TIME_TO_REACT = 180.0
_NEEDS_AN_INSTANCE = "It takes a prepaid or hand-added machine, which ACK would never release."
_COPIED = (
    "instance_types",
    "vswitch_ids",
    "instance_charge_type",
    "image_type",
    "system_disk_category",
    "system_disk_size",
)

# Tasks


@probe("A task on one pool locks the whole cluster.", "pool-locks")
def a_task_locks_the_whole_cluster(lab: AckLab) -> Seen:
    one, other = lab.pool(), lab.pool()
    refusal = lab.refusal_during(lambda: _resize(one, 1), lambda: _tag(other, n="1"), "stat(e|us)")
    return bool(refusal), refusal or "Both were accepted."


@probe("Tasks can be read.", "tasks-denied")
def tasks_can_be_read(lab: AckLab) -> Seen:
    task = _task_of(lab.pool(), tags=bodies.to_pairs({"n": "1"}))
    try:
        state = lab.ask(lambda: lab.client.call("DescribeTaskInfo", task=task))["state"]
    except AccessDeniedError as denial:
        return False, str(denial)
    return True, f"The task's state is {state}."


@probe("A cluster's tasks are listed with the newest first.", "tasks-oldest-first")
def the_newest_task_comes_first(lab: AckLab) -> Seen:
    lab.do(partial(_tag, lab.pool(), n="1"))
    times = [task["created"] for task in _tasks(lab)]
    if len({*times}) < 2:
        raise Inconclusive("It lists no two tasks of different ages.")
    newest = times[0] > times[-1]
    return newest, f"The {'newest' if newest else 'oldest'} comes first."


@probe("A task that grows a pool has the type `nodepool_scaleout`.", "resize-is-update")
def a_resize_has_its_own_task_type(lab: AckLab) -> Seen:
    task = _task_of(lab.pool(), desired_size=1)
    kind = lab.ask(lambda: lab.client.call_if_allowed("DescribeTaskInfo", task=task))
    if not kind:
        raise Inconclusive("Tasks cannot be read.")
    return kind["task_type"] == tasks.SCALE_OUT, f"Its type is {kind['task_type']}."


# Sizes


@probe("A pool that has no desired size is described with none.", "unset-size-is-zero")
def an_unset_size_is_not_described(lab: AckLab) -> Seen:
    model, name = lab.pool().raw()["scaling_group"], lab.scene.spec().name
    group = {key: model[key] for key in _COPIED if model.get(key)}
    body = {"nodepool_info": {"name": name}, "scaling_group": group}
    create = "CreateClusterNodePool"
    lab.do(lambda: tasks.start(lab.client, create, name, cluster=lab.id.parts[1], body=body))
    size = states.desired_size(lab.adopt(name).raw())
    return size is None, f"Its desired_size is {size}."


@probe("A pool has a desired size once autoscaling is turned off.", "autoscaler-drops-size")
def autoscaling_off_leaves_a_desired_size(lab: AckLab) -> Seen:
    pool = lab.pool(1, autoscaling=Autoscaling(1, 2))
    lab.do(lambda: _modify(pool, auto_scaling={"enable": False}))
    size = states.desired_size(pool.raw())
    return size == 1, f"With one machine, its desired_size is {size}."


@probe("Turning autoscaling off leaves the machines as they are.")
def autoscaling_off_keeps_the_machines(lab: AckLab) -> Seen:
    pool = lab.pool(1, autoscaling=Autoscaling(1, 2))
    return _keeps_its_machines(pool, {"enable": False})


@probe("Turning autoscaling on starts no extra machine.", "autoscaler-churns")
def autoscaling_on_starts_no_machine(lab: AckLab) -> Seen:
    return _keeps_its_machines(lab.pool(1), bodies.to_bounds(Autoscaling(1, 2)))


SUITE.cannot_probe(
    "scaling_in_leaves_kept_machines",
    "Scaling in leaves prepaid and hand-added machines in the pool.",
    _NEEDS_AN_INSTANCE,
    "scale-in-takes-all",
)
SUITE.cannot_probe(
    "a_hand_added_machine_is_counted_and_told",
    "A hand-added machine counts in `desired_size`, and has the `source` `ess_attach`.",
    _NEEDS_AN_INSTANCE,
)

# Machines


@probe("Machines that have not yet joined are listed.", "unjoined-unlisted")
def joining_machines_are_listed(lab: AckLab) -> Seen:
    pool, hidden = lab.pool(), 0
    lab.ask(lambda: _resize(pool, 1))
    for _ in lab.scene.polls():
        joining = states.count(pool.raw(), "initial")
        if nodes := _nodes(pool):
            if (state := nodes[0]["state"]) == "running" and not hidden:
                raise Inconclusive("The machine joined too soon.")
            return state != "running", f"It was first listed in the state {state}."
        hidden += joining
    raise Inconclusive("No machine came.")


@probe("A machine that ACK started does not have the `source` `ess_attach`.", "all-attached")
def an_ordinary_machine_is_not_attached(lab: AckLab) -> Seen:
    (node,) = _nodes(lab.pool(1))
    return "attach" not in node.get("source", ""), f"Its source is {node.get('source')}."


@probe("A machine that ACK started has another `source`, or a name like `worker-k8s-for-cs-…`.")
def an_ordinary_machine_is_not_taken_for_hand_added(lab: AckLab) -> Seen:
    pool = lab.pool(1)
    (machine,) = lab.ask(lambda: states.instances(lab.client, lab.id.parts[1], pool.raw()))
    taken = machine.kept_as == "hand-added"
    return not taken, f"It passes for {'a machine added by hand' if taken else 'an ordinary one'}."


@probe("A new pool's machines get the control plane's version.")
def a_new_pool_has_the_control_planes_version(lab: AckLab) -> Seen:
    (node,) = lab.pool(1).handle.list_nodes()
    same = str(node.version).removeprefix("v") == lab.cluster.describe().version
    return same, f"Its kubelet has {'the same' if same else 'another'} version."


# Descriptions


@probe("An empty list of tags clears them.", "empty-tags-ignored")
def an_empty_list_clears_the_tags(lab: AckLab) -> Seen:
    pool = lab.pool()
    lab.do(lambda: _tag(pool, n="1"))
    lab.do(lambda: _tag(pool))
    kept = "n" in bodies.writable_tags(pool.raw())
    return not kept, f"The tag {'stayed' if kept else 'went'}."


@probe("`auto_upgrade_os` and `auto_upgrade_runtime` are not described.", "upgrades-described")
def upgrade_settings_are_not_described(lab: AckLab) -> Seen:
    policy = {"auto_upgrade_os": True, "auto_upgrade_runtime": True}
    management = {"enable": True, "auto_upgrade": True, "auto_upgrade_policy": policy}
    pool = lab.pool(native={"management": management})
    shown = sorted(policy.keys() & (at(pool.raw(), "management.auto_upgrade_policy") or {}))
    return not shown, f"Of those, it describes {', '.join(shown) or 'neither'}."


@probe("A deleted pool is `ErrorNodePoolNotFound`.", "older-absence")
def a_deleted_pool_is_not_found(lab: AckLab) -> Seen:
    pool = lab.pool()
    pool.delete()
    words = lab.absence(lambda: lab.client.call("DescribeClusterNodePoolDetail", **_ids(pool)))
    return words.startswith("ErrorNodePoolNotFound"), words


@probe("The central endpoint describes a cluster of any region.")
def the_central_endpoint_knows_the_cluster(lab: AckLab) -> Seen:
    if not lab.client.central:
        raise Inconclusive("An endpoint was given, and no request goes past it.")
    central = AckClient(lab.id, replace(lab.client.connection, endpoint=lab.client.central))
    found = lab.ask(lambda: central.find("DescribeClusterDetail", cluster=lab.id.parts[1]))
    return bool(found), f"It {'describes' if found else 'does not know'} this one."


def _ids(pool: LabPool) -> Json:
    return {"cluster": pool.id.parts[1], "pool": pool.id.pool}


def _modify(pool: LabPool, **body: object) -> Poll:
    return tasks.start(pool.lab.client, "ModifyClusterNodePool", pool.name, body=body, **_ids(pool))


def _resize(pool: LabPool, size: int) -> Poll:
    return _modify(pool, scaling_group={"desired_size": size})


def _tag(pool: LabPool, **tags: str) -> Poll:
    return _modify(pool, scaling_group={"tags": bodies.to_pairs(tags)})


def _task_of(pool: LabPool, **scaling_group: object) -> str:
    """Change the pool, and return the id of the task that does it."""
    lab, body = pool.lab, {"scaling_group": scaling_group}
    reply = lab.ask(lambda: lab.client.call("ModifyClusterNodePool", body=body, **_ids(pool)))
    return str(reply["task_id"])


def _tasks(lab: AckLab) -> list[Json]:
    request: Json = {"cluster": lab.id.parts[1], "query": {"page_size": LARGEST_PAGE}}
    return list(lab.ask(lambda: lab.client.call("DescribeClusterTasks", **request))["tasks"])


def _nodes(pool: LabPool) -> list[Any]:
    return pool.lab.ask(lambda: pool.lab.client.nodes(*_ids(pool).values())) or []


def _keeps_its_machines(pool: LabPool, auto_scaling: Json) -> Seen:
    """Change the autoscaling of a pool of one machine, and watch its machines for a while."""
    before, most = {each.id for each in pool.machines()}, 1
    task = pool.lab.ask(lambda: _modify(pool, auto_scaling=auto_scaling))
    for _ in pool.lab.scene.polls(_TIME_TO_REACT):
        most = max(most, states.count(pool.raw(), "total"))
    pool.lab.follow(task)
    stayed = before <= {each.id for each in pool.machines()}
    return stayed and most == 1, f"The most machines at once: {most}. The first stayed: {stayed}."
