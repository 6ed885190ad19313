"""What Resource Manager calls the cluster of a sandbox that was given no name."""

from nodepools_aks.emulator import AksEmulator
from nodepools_aks.emulator.model import Names

CLUSTER = AksEmulator.DEFAULT_NAME
CLUSTER_ID = Names(CLUSTER).cluster_id
NODE_GROUP = Names(CLUSTER).node_group
NODE_GROUP_ID = Names(CLUSTER).node_group_id
