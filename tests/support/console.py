"""Edits that other people and tools make behind our back."""

from tests.inside import emulated_pool, inside

PARKED = "/api/v1/namespaces/kube-system/configmaps/nodepools-parked"


def drop_record(box, name):
    """As an apply does, that sees the record as drift."""
    tags = emulated_pool(box, name).tags
    for key in [key for key in tags if key.startswith("nodepools-")]:
        del tags[key]


def set_bounds(box, name, bounds):
    """As someone does in the console."""
    pool = emulated_pool(box, name)
    if box.cluster_id.startswith("eks"):
        pool.bounds = (bounds.min, bounds.max)
    elif box.cluster_id.startswith("gke"):
        limits = {"totalMinNodeCount": bounds.min, "totalMaxNodeCount": bounds.max}
        pool.set_bounds({"enabled": True, **limits})
    else:
        pool.autoscaling = bounds


def scale_in(box, name, node):
    """As an autoscaler does with an empty node, on EKS."""
    emulator, pool = inside(box).emulator, emulated_pool(box, name)
    (machine,) = (each for each in pool.active if each.node == node)
    size = pool.size - 1
    emulator.terminate(pool, machine)
    emulator.resize_pool(pool, size)


def copies(box):
    """Return the cluster's copies of records, by key."""
    maps = inside(box).kubernetes.request("GET", PARKED.rpartition("/")[0])["items"]
    ours = (each.get("data") or {} for each in maps if PARKED.endswith(each["metadata"]["name"]))
    return {key: text for data in ours for key, text in data.items() if ".record." in key}


def set_copies(box, text):
    inside(box).kubernetes.request("PATCH", PARKED, {"data": dict.fromkeys(copies(box), text)})
