"""The handle on a Karpenter NodePool, which a cluster on any cloud can have."""

from nodepools._api.pool import NodePool
from nodepools._karpenter.driver import KarpenterDriver


class KarpenterPool(NodePool):
    driver = KarpenterDriver
