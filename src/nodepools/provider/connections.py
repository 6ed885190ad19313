"""How a call reaches a cloud, and closing an SDK's connections for good."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nodepools._runtime import Deadline

if TYPE_CHECKING:
    from requests import Session
    from urllib3 import PoolManager


@dataclass(frozen=True)
class Connection:
    credentials: object = field(repr=False)
    endpoint: str | None
    """A base URL that is to receive every request, in place of the cloud's own."""
    deadline: Deadline
    concurrent: bool = True
    """Whether requests may be made side by side. On a sandbox's virtual clock they may not."""


def close_pools(managers: Iterable["PoolManager"]) -> None:
    """urllib3 leaves this to the garbage collector, and an error that is kept holds that off."""
    for manager in managers:
        for key in manager.pools.keys():  # noqa: SIM118 (it cannot be iterated over)
            manager.pools[key].close()


def close_session(session: "Session") -> None:
    for adapter in session.adapters.values():
        close_pools([adapter.poolmanager, *adapter.proxy_manager.values()])  # type: ignore[attr-defined]
    session.close()
