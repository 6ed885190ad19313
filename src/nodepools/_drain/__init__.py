"""Emptying nodes: `plan` draws conclusions from a snapshot, and `run` acts on them."""

from nodepools._drain.baseline import Baseline, key_of
from nodepools._drain.consent import Consent
from nodepools._drain.plan import annotations, data
from nodepools._drain.plan.load import Right
from nodepools._drain.plan.queries import (
    caller_inside,
    nodes_tied_to_zone,
    nodes_to_spare,
    volumes_lost_with,
    webhooks_in_the_way,
)
from nodepools._drain.plan.simulation import is_custom_daemon
from nodepools._drain.policy import DrainPolicy
from nodepools._drain.request import DrainRequest, NodeGroup
from nodepools._drain.run.loop import Drainer
from nodepools._drain.run.patches import surged_deployments, take_back_surges, uncordon
from nodepools._drain.run.restore import until_back

__all__ = [
    "Baseline",
    "Consent",
    "DrainPolicy",
    "DrainRequest",
    "Drainer",
    "NodeGroup",
    "Right",
    "annotations",
    "caller_inside",
    "data",
    "is_custom_daemon",
    "key_of",
    "nodes_tied_to_zone",
    "nodes_to_spare",
    "surged_deployments",
    "take_back_surges",
    "uncordon",
    "until_back",
    "volumes_lost_with",
    "webhooks_in_the_way",
]
