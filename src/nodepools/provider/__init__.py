"""All that an adapter needs besides `nodepools` itself. To add a cloud, write:

1. An `IdFormat`, which says how its clusters and pools are named.
2. A `Client` around its SDK, which raises the errors that `provider.driver` lists.
3. A `PoolDriver` and a `ClusterDriver` with its `Capabilities`. They answer in `PoolState`,
   `ClusterState` and `Machine`, and offer each write as a `Change`.
4. A subclass of `NodePool` that names its `driver`, and one of `Cluster` that names its `driver`
   and its `pool_class`.
5. A `Provider`, named by an entry point in the group `nodepools.providers`.

The functions here are optional help. This package is provisional: it may change in any release,
with a note in the changelog.
"""

from nodepools._model.access import KubeAccess
from nodepools._model.errors import refuse_blockers
from nodepools._model.info import checked_count
from nodepools._model.shapes import filled
from nodepools._model.values import counted, listed, plain
from nodepools._model.versions import minor_of, read_version
from nodepools._model.wording import Advice, Option, Verb, allow
from nodepools._runtime import Deadline, Mismatch, RetryableError
from nodepools._runtime.retry import retry_after
from nodepools.provider.capabilities import Capabilities
from nodepools.provider.clues import Clues, Page
from nodepools.provider.connections import POOL_SIZE, Client, Connection
from nodepools.provider.documents import Json, at, merged, pruned, without
from nodepools.provider.driver import ClusterDriver, PoolDriver, UnmanagedPoolDriver
from nodepools.provider.ids import KINDS, IdFormat, ResourceId, Segment, kind_of, name_in
from nodepools.provider.kubeconfigs import read_kubeconfig
from nodepools.provider.marks import DETAIL, RECORD, read_record, refuse_later_version, with_record
from nodepools.provider.registry import Provider
from nodepools.provider.replies import (
    Missing,
    checked,
    follow,
    malformed,
    unless_missing,
    unless_refused,
    well_formed,
)
from nodepools.provider.search import Overview, PartialListError, Read, Wanted
from nodepools.provider.specs import (
    image_of,
    inheriting,
    read_taints,
    refuse_spec_fields,
    refuse_twice_given,
    taint_constants,
)
from nodepools.provider.states import (
    MARK_PREFIX,
    PAUSED,
    Ceiling,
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
    forbidden,
    our_marks,
    with_marks,
)
from nodepools.provider.versions import about_version, version_to_ask

__all__ = [
    "DETAIL",
    "KINDS",
    "MARK_PREFIX",
    "PAUSED",
    "POOL_SIZE",
    "RECORD",
    "Advice",
    "Capabilities",
    "Ceiling",
    "Change",
    "Client",
    "Clues",
    "ClusterDriver",
    "ClusterState",
    "Connection",
    "Deadline",
    "IdFormat",
    "Impossible",
    "Intent",
    "Json",
    "KubeAccess",
    "KubeRead",
    "Machine",
    "MachineState",
    "Mismatch",
    "Missing",
    "NodeTemplate",
    "Option",
    "Overview",
    "Page",
    "PartialListError",
    "Poll",
    "PoolDriver",
    "PoolState",
    "Provider",
    "Read",
    "ResourceId",
    "RetryableError",
    "Segment",
    "Sizing",
    "Stores",
    "UnmanagedPoolDriver",
    "Verb",
    "Wanted",
    "about_version",
    "allow",
    "at",
    "checked",
    "checked_count",
    "counted",
    "filled",
    "follow",
    "forbidden",
    "image_of",
    "inheriting",
    "kind_of",
    "listed",
    "malformed",
    "merged",
    "minor_of",
    "name_in",
    "our_marks",
    "plain",
    "pruned",
    "read_kubeconfig",
    "read_record",
    "read_taints",
    "read_version",
    "refuse_blockers",
    "refuse_later_version",
    "refuse_spec_fields",
    "refuse_twice_given",
    "retry_after",
    "taint_constants",
    "unless_missing",
    "unless_refused",
    "version_to_ask",
    "well_formed",
    "with_marks",
    "with_record",
    "without",
]
