"""An emulated cloud with one Kubernetes cluster in it."""

import functools
import math
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from importlib.metadata import EntryPoints, entry_points
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, get_args

from nodepools._api.cluster import Cluster
from nodepools._api.open import cluster_at, pool_at
from nodepools._api.pool import NodePool
from nodepools._engine.connector import SANDBOX_RUNTIMES, Access
from nodepools._model.access import SANDBOX_VARIABLE, Kubeconfig
from nodepools._model.errors import InvalidInputError, NotFoundError
from nodepools._model.info import MANAGED, Autoscaling, Taint, checked_count
from nodepools._model.spec import PoolSpec
from nodepools.provider import Provider, kind_of
from nodepools.testing._gateway import Exchange, Fault, Gateway, Injection
from nodepools.testing._http import Server
from nodepools.testing._karpenter.scenery import KARPENTER, OPTIONS, Karpenter
from nodepools.testing._kubernetes.apply import apply
from nodepools.testing._kubernetes.backend import Backend
from nodepools.testing._kubernetes.embedded.backend import EmbeddedBackend
from nodepools.testing._kubernetes.manifests import quantity
from nodepools.testing._kubernetes.real.backend import RealBackend
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from nodepools.testing._timeline import RealTimeline, Timeline, VirtualTimeline
from nodepools.testing.emulator import Emulator, Pool

FAULTS = tuple(fault for group in get_args(Fault) for fault in get_args(group))


def _check_choice(what: str, given: object, choices: Iterable[object]) -> None:
    if given not in (choices := list(choices)):
        raise InvalidInputError(f"{what} is one of {', '.join(map(repr, choices))}, not {given!r}.")


@functools.cache
def clouds() -> EntryPoints:
    return entry_points(group="nodepools.providers")


def emulator_for(cloud: str) -> type[Emulator[Any]]:
    _check_choice("cloud", cloud, sorted(clouds().names))
    if not (name := clouds()[cloud].load().emulator):
        raise InvalidInputError(f"The provider {cloud} has no emulator.")
    emulator: type[Emulator[Any]] = pkgutil.resolve_name(name)
    return emulator


class Sandbox:
    """An emulated cloud on loopback, which the real SDK talks to, and a cluster in it.

    Args:
        cloud: `"eks"`, `"gke"`, `"aks"` or `"ack"`, or another installed provider's name.
        cluster: The cluster's name. On ACK, whose ids hold no name, it may be an id instead.
        kubernetes: `"embedded"` starts at once. `"real"` runs etcd, the API server, the scheduler
            and the controllers, and fetches them on first use.
        clock: On the `"real"` clock, the cloud's minutes take fractions of a second. On the
            `"virtual"` one they keep their length, but time moves only while a handle from this
            sandbox waits, so nothing really sleeps.
        quirks: Behaviour to turn on where the vendor does not say which way it goes.
    """

    def __init__(
        self,
        cloud: str,
        *,
        cluster: str | None = None,
        kubernetes: Literal["embedded", "real"] = "embedded",
        clock: Literal["real", "virtual"] = "real",
        quirks: Iterable[str] = (),
    ) -> None:
        emulator = emulator_for(cloud)
        _check_choice("kubernetes", kubernetes, ("embedded", "real"))
        _check_choice("clock", clock, ("real", "virtual"))
        if (kubernetes, clock) == ("real", "virtual"):
            raise InvalidInputError("A real control plane runs on the real clock.")
        self.cloud = cloud
        self._provider: Provider = clouds()[cloud].load()
        name = emulator.DEFAULT_NAME if cluster is None else cluster
        if emulator.NAME_IS_IN_ID or not isinstance(name, str):
            self._provider.ids.cluster[-1].checked(name)
        self._open_together = self._companions()
        with ExitStack() as stack:
            self._timeline = self._shared_timeline(clock)
            stack.callback(self._stop_time)
            pace = self._timeline.runtime.pace
            self._emulator = emulator(self._timeline, pace, quirks, name.strip())
            if kubernetes == "real":
                plane = stack.enter_context(ControlPlane())
                self._kubernetes: Backend = RealBackend(self._timeline, self._authenticate, plane)
            else:
                self._kubernetes = EmbeddedBackend(self._timeline, self._authenticate)
            stack.callback(self._kubernetes.close)
            self._gateway = Gateway(self._emulator)
            self._server = Server(self._gateway)
            self._emulator.url, self._emulator.kubernetes = self._server.url, self._kubernetes
            stack.callback(self._server.close)
            self._karpenter = Karpenter(self._emulator, cloud)
            SANDBOX_RUNTIMES[self.endpoint] = self._timeline.runtime
            self._open_together.append(self)
            stack.callback(self._leave)
            self._regroup()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every server and remove every file."""
        self._cleanup.close()

    # Ways in

    @property
    def cluster_id(self) -> str:
        """The id of the sandbox's cluster."""
        return self._emulator.cluster_id

    @property
    def endpoint(self) -> str:
        """The base URL of the emulated cloud."""
        return self._server.url

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig, for kubectl or `open_nodes`."""
        return self._kubernetes.kubeconfig

    @property
    def env(self) -> dict[str, str]:
        """Variables under which every handle, in any process, comes here with dummy credentials."""
        routes = [f"{box.cluster_id}={box.endpoint}" for box in self._open_together]
        endpoints = " ".join(routes) if len(routes) > 1 else self.endpoint
        return {SANDBOX_VARIABLE: endpoints, "KUBECONFIG": str(self.kubeconfig)}

    def open_cluster(self, *, kubeconfig: Kubeconfig | None = None) -> Cluster:
        """Return a fresh handle on the cluster."""
        return cluster_at(self.cluster_id, self._access(kubeconfig))

    def open_pool(self, name_or_id: str, *, kubeconfig: Kubeconfig | None = None) -> NodePool:
        """Return a fresh handle on a pool, as another process would have."""
        if "/" in name_or_id and kind_of(name_or_id) not in self._provider.ids.kinds:
            return pool_at(name_or_id, self._access(kubeconfig))
        return self.open_cluster(kubeconfig=kubeconfig).pool(name_or_id)

    # Setting the scene

    def add_machine_type(
        self, name: str, *, cpu: str | float = 4, memory: str = "16Gi", gpus: int = 0
    ) -> None:
        """Say what is allocatable on the nodes of a machine type, before a pool has any."""
        if not (isinstance(name, str) and name.strip()):
            raise InvalidInputError(f"A machine type has a name, not {name!r}.")
        self._kubernetes.hardware[name.strip()] = {
            "cpu": quantity("cpu", cpu),
            "memory": quantity("memory", memory),
            "gpus": checked_count("gpus", gpus),
        }

    def add_pool(
        self,
        name: str,
        *,
        kind: str = MANAGED,
        size: int = 3,
        autoscaling: Autoscaling | None = None,
        machine_type: str | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[Taint] = (),
        tags: Mapping[str, str] | None = None,
        **options: Any,
    ) -> NodePool:
        """Add a pool whose machines have joined as nodes. `options` are the cloud's own.

        On any cloud, `kind="karpenter"` adds a NodePool, and a stand-in for Karpenter's controller.
        Its options are `limits`, `static`, `consolidate_after`, `budgets`, `weight`, `annotations`
        and `built_in`.
        """
        spec = PoolSpec(name, size=size, autoscaling=autoscaling, labels=labels, taints=[*taints])
        kinds = {
            MANAGED: self._emulator.POOL_OPTIONS,
            KARPENTER: OPTIONS,
            **self._emulator.OTHER_KINDS,
        }
        _check_choice("kind", kind, kinds)
        ids = self._provider.ids
        name = ids.pool.checked(name) if kind == MANAGED else ids.checked_pool(f"{kind}:{name}")
        if unknown := sorted(options.keys() - (known := kinds[kind])):
            raise InvalidInputError(f"Unknown options {unknown}: use {list(known)}.")
        new = Pool(name=name, size=spec.size or 0, autoscaling=autoscaling)
        new.machine_type, new.tags = machine_type or "", dict(tags or {})
        new.labels, new.taints = dict(spec.labels or {}), list(spec.taints or ())
        if kind == KARPENTER:
            self._karpenter.add_pool(new, options)
            return self.open_pool(f"{self.cluster_id}/{name}")
        with self._timeline.lock:
            if name in self._emulator.pools:
                raise InvalidInputError(f"The sandbox already has a pool named {name}.")
            pool_id = self._emulator.add_pool(new, options)
        return self.open_pool(pool_id)

    def add_workload(
        self,
        name: str,
        *,
        replicas: int = 1,
        namespace: str = "default",
        max_unavailable: int | str | None = None,
        min_available: int | str | None = None,
        **options: Any,
    ) -> None:
        """Add a workload, and return once it is Ready.

        With `max_unavailable` or `min_available`, it gets a PodDisruptionBudget.

        `options` are `kind`, `cpu`, `memory`, `gpus`, `node_selector`, `labels`, `annotations`,
        `pod_spec`, `spec` and `wait`.
        """
        self._kubernetes.add_workload(
            name,
            replicas=replicas,
            namespace=namespace,
            max_unavailable=max_unavailable,
            min_available=min_available,
            **options,
        )

    def add_load_balancer(self, name: str, namespace: str = "default") -> None:
        """Add a Service of type LoadBalancer, and the cloud's balancer behind it."""
        self._kubernetes.add_load_balancer(name, namespace)

    def apply(self, path: str | os.PathLike[str]) -> None:
        """Create the objects of a manifest file or folder, and return once they have settled.

        Bad input raises `InvalidInputError` and creates nothing. A warning names the kinds that
        this Kubernetes cannot serve, which are left out.
        """
        if kinds := apply(self._kubernetes, Path(path).expanduser()):
            warnings.warn(f"The sandbox left out {', '.join(kinds)} in {path}.", stacklevel=2)

    # What others do meanwhile

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Have `action` happen later, perhaps in the middle of a call. It must not wait."""
        self._timeline.after(seconds, action)

    def advance(self, seconds: float) -> None:
        """Let time pass."""
        self._timeline.advance(seconds)

    def resize_pool(self, name: str, size: int) -> None:
        """Resize a pool as a person or an autoscaler would, without a drain."""
        with self._timeline.lock:
            pool = self._pool(name)
            self._keeper(pool).resize_pool(pool, checked_count("size", size))

    def remove_pool(self, name: str) -> None:
        """Make a pool vanish."""
        with self._timeline.lock:
            pool = self._pool(name)
            self._keeper(pool).remove_pool(pool)

    def remove_cluster(self) -> None:
        """Make the cluster vanish, with its pools and its API server."""
        with self._timeline.lock:
            self._karpenter.vanish()
            self._emulator.remove_cluster()

    def recreate_cluster(self) -> None:
        """Replace the cluster with an empty one of the same name. On ACK, `cluster_id` changes."""
        with self._timeline.lock:
            self._karpenter.vanish()
            if self._emulator.cluster_exists:
                self._emulator.remove_cluster()
            self._emulator.renew_cluster()
            self._emulator.cluster_exists = True
        self._regroup()
        self._kubernetes.reset()

    def occupy(self, seconds: float, pool: str | None = None) -> None:
        """Keep a pool, or the whole cluster, busy with one of the cloud's own operations."""
        with self._timeline.lock:
            busy = self._pool(pool) if pool else None
            if busy and self._keeper(busy) is self._karpenter:
                raise InvalidInputError(f"The cloud runs no operations on {busy.name}.")
            self._emulator.occupy(busy, seconds / self._emulator.pace)

    def protect_cluster(self) -> None:
        """Turn on deletion protection, or on AKS place a lock. GKE has neither."""
        with self._timeline.lock:
            self._emulator.protect()

    def break_cluster(self) -> None:
        """Leave the cluster as a failed creation does, with no API server."""
        with self._timeline.lock:
            self._emulator.break_cluster()
        self.stop_api_server()

    def stop_api_server(self) -> None:
        """Cut Kubernetes off, while the cloud goes on calling the cluster healthy."""
        self._kubernetes.stop()

    def run_out_of_machines(self) -> None:
        """Have the cloud accept requests for machines, and never start them."""
        self._emulator.out_of_stock = True

    def fail_next_operation(self, reason: str) -> None:
        """Have the cloud accept the next long operation, and then fail it."""
        with self._timeline.lock:
            self._emulator.failures.append(reason)

    def inject(
        self, fault: Fault, *, times: float = 1, on: Literal["any", "read", "write"] = "any"
    ) -> None:
        """Make the next requests to the cloud fail. `times` may be `math.inf`."""
        _check_choice("fault", fault, FAULTS)
        _check_choice("on", on, ("any", "read", "write"))
        if times != math.inf:
            checked_count("times", times)

        def applies(exchange: Exchange) -> bool:
            return on == "any" or exchange.write == (on == "write")

        with self._timeline.lock:
            self._gateway.injections.append(Injection(fault, times, applies))

    def set_latency(self, seconds: float) -> None:
        """Delay the cloud's answer to each request. Requests that overlap wait side by side."""
        if isinstance(seconds, bool) or not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
            raise InvalidInputError(f"seconds is a number from 0 up, not {seconds!r}.")
        self._gateway.latency = seconds
        self._timeline.slow_answers = any(box._gateway.latency for box in self._open_together)

    def heal(self) -> None:
        """Withdraw every fault and failure that has not happened yet."""
        with self._timeline.lock:
            self._gateway.injections.clear()
            self._emulator.failures.clear()
            self._emulator.out_of_stock = False

    # The emulator's own state

    def pools(self) -> list[str]:
        """Return the names of the pools that exist."""
        with self._timeline.lock:
            return sorted(self._all_pools())

    def machines(self, pool: str) -> list[str]:
        """Return the node name of each machine that a pool has and has not stopped."""
        with self._timeline.lock:
            return [each.node for each in self._pool(pool).machines if each.state != "stopped"]

    def cordoned(self) -> list[str]:
        """Return the names of the nodes that take no pods."""
        nodes = self._kubernetes.nodes()
        return sorted(n["metadata"]["name"] for n in nodes if n["spec"].get("unschedulable"))

    def ready_pods(self, workload: str, namespace: str = "default") -> int:
        """Return how many of a workload's pods are ready."""
        return self._kubernetes.ready_pods(workload, namespace)

    def fewest_ready(self, workload: str, namespace: str = "default") -> int:
        """Return the fewest that were ready at any moment since all of them first were."""
        return self._kubernetes.fewest_ready(workload, namespace)

    def load_balancers(self) -> set[str]:
        """Return the cloud's load balancers, which outlive a carelessly deleted cluster."""
        return self._kubernetes.load_balancers()

    def casualties(self) -> list[str]:
        """Return the pods that were still running on a machine when it was taken away."""
        return list(self._emulator.casualties)

    def requests(self) -> list[str]:
        """Return each request that the cloud has received, as its method and path.

        The action follows where those do not tell it, as in `POST / sts:GetCallerIdentity`.
        """
        return [exchange.summary for exchange in self._gateway.log]

    def writes(self) -> list[str]:
        """Return those of `requests()` that ask for a change."""
        return [exchange.summary for exchange in self._gateway.log if exchange.write]

    def _pool(self, name: str) -> Pool:
        """The kind may be left out where only one pool has the name."""
        pools = self._all_pools()
        found = [name] if name in pools else [key for key in pools if key.endswith(f":{name}")]
        if not found:
            raise NotFoundError(f"The sandbox has no pool named {name!r}.")
        if len(found) > 1:
            raise InvalidInputError(f"{name!r} could be {' or '.join(sorted(found))}: say which.")
        return pools[found[0]]

    def _all_pools(self) -> dict[str, Pool]:
        return self._emulator.pools | self._karpenter.pools()

    def _keeper(self, pool: Pool) -> Emulator[Any] | Karpenter:
        return self._emulator if self._emulator.holds(pool) else self._karpenter

    def _access(self, kubeconfig: Kubeconfig | None) -> Access:
        credentials = self._provider.load().driver.dummy_credentials()
        runtime = self._timeline.runtime
        return Access(credentials, self.endpoint, kubeconfig, runtime=runtime, in_sandbox=True)

    def _authenticate(self, token: str) -> str | None:
        with self._timeline.lock:
            return self._emulator.authenticate(token)

    # Several at once. Each has its own servers, and they share a clock and a list of clusters.

    def _companions(self) -> list["Sandbox"]:
        return []

    def _shared_timeline(self, clock: str) -> Timeline:
        kind = RealTimeline if clock == "real" else VirtualTimeline
        timeline = self._open_together[0]._timeline if self._open_together else kind()
        if not isinstance(timeline, kind):
            raise InvalidInputError("Sandboxes that are open together must have the same clock.")
        return timeline

    def _regroup(self) -> None:
        # Of two with the same id, the later stands for both.
        emulators = {box.cluster_id: box._emulator for box in self._open_together}.values()
        for emulator in emulators:
            emulator.neighbours = [each for each in emulators if type(each) is type(emulator)]

    def _leave(self) -> None:
        with self._timeline.lock:  # Machines must stop joining before the rest goes.
            self._emulator.closed = True
        del SANDBOX_RUNTIMES[self.endpoint]
        self._open_together.remove(self)
        self._regroup()
        self._stop_time()

    def _stop_time(self) -> None:
        if not self._open_together:
            self._timeline.close()
