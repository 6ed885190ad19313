"""nodepools for Alibaba Cloud Container Service for Kubernetes (ACK)."""

from nodepools.provider import Provider
from nodepools_ack.ids import IDS

PROVIDER = Provider(
    IDS,
    "nodepools_ack.cluster:AckCluster",
    "nodepools[ack]",
    "nodepools_ack.emulator:AckEmulator",
    "nodepools_ack.conformance:SUITE",
)
