"""All that an adapter needs besides `nodepools` itself: the drivers, and what they answer in.

This package is provisional: it may change in any release, with a note in the changelog.
"""

from nodepools._model.access import KubeAccess, is_loopback
from nodepools._model.errors import refuse_blockers
from nodepools._model.info import checked_count
from nodepools._model.values import counted, listed, plain
from nodepools._model.wording import Advice, Option, Verb, allow
from nodepools._runtime import Deadline, Mismatch, RetryableError
from nodepools.provider.capabilities import Capabilities
from nodepools.provider.connections import Connection, close_pools, close_session
from nodepools.provider.documents import at, merged, without
from nodepools.provider.driver import Client, ClusterDriver, PoolDriver
from nodepools.provider.ids import IdFormat, ResourceId, Segment
from nodepools.provider.marks import DETAIL, RECORD, from_later_release, read_record, with_record
from nodepools.provider.registry import Provider
from nodepools.provider.states import (
    MARK_PREFIX,
    Change,
    ClusterState,
    Impossible,
    Intent,
    KubeRead,
    Machine,
    MachineState,
    NodeTemplate,
    Poll,
    PoolState,
    Sizing,
    Stores,
    our_marks,
    with_marks,
)

__all__ = [
    "DETAIL",
    "MARK_PREFIX",
    "RECORD",
    "Advice",
    "Capabilities",
    "Change",
    "Client",
    "ClusterDriver",
    "ClusterState",
    "Connection",
    "Deadline",
    "IdFormat",
    "Impossible",
    "Intent",
    "KubeAccess",
    "KubeRead",
    "Machine",
    "MachineState",
    "Mismatch",
    "NodeTemplate",
    "Option",
    "Poll",
    "PoolDriver",
    "PoolState",
    "Provider",
    "ResourceId",
    "RetryableError",
    "Segment",
    "Sizing",
    "Stores",
    "Verb",
    "allow",
    "at",
    "checked_count",
    "close_pools",
    "close_session",
    "counted",
    "from_later_release",
    "is_loopback",
    "listed",
    "merged",
    "our_marks",
    "plain",
    "read_record",
    "refuse_blockers",
    "with_marks",
    "with_record",
    "without",
]
