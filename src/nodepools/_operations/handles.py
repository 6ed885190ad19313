from typing import Any

PoolHandle = Any
ClusterHandle = Any
Api = Any
