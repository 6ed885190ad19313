"""Emptying nodes: pure decisions over a snapshot, and one loop that acts on them."""

from nodepools._drain.baseline import Baseline
from nodepools._drain.caller import caller_inside
from nodepools._drain.comeback import until_back, webhooks_in_the_way
from nodepools._drain.consent import Consent
from nodepools._drain.departure import DrainRequest, NodeGroup
from nodepools._drain.edits import take_back_surges, uncordon
from nodepools._drain.loop import Drain
from nodepools._drain.policy import DrainPolicy
from nodepools._drain.questions import nodes_to_spare, volumes_lost_with

__all__ = [
    "Baseline",
    "Consent",
    "Drain",
    "DrainPolicy",
    "DrainRequest",
    "NodeGroup",
    "caller_inside",
    "nodes_to_spare",
    "take_back_surges",
    "uncordon",
    "until_back",
    "volumes_lost_with",
    "webhooks_in_the_way",
]
