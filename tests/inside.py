"""The only place where tests reach into a `Sandbox`. Prefer its public methods where they do."""

from contextlib import closing, nullcontext
from unittest import mock

from nodepools.testing import Sandbox, _sandbox
from nodepools.testing._gateway import Injection
from nodepools.testing._sandbox import clouds, emulator_for
from tests.support.callers import side_by_side
from tests.support.clouds import with_settings
from tests.support.embedded import Embedded
from tests.support.real import Real

__all__ = ["emulator_for"]

CLOUDS = tuple(sorted(clouds().names))


class Inside:
    def __init__(self, box: Sandbox):
        self.emulator = box._emulator
        self.gateway = box._gateway
        self.timeline = box._timeline
        self.kubernetes = box._kubernetes
        self.karpenter = box._karpenter
        self.server = box._server
        """The cloud's HTTP server."""
        self.access = box._access
        """Given a kubeconfig or None, what the sandbox's own handles are opened with."""

    @property
    def api_server(self):
        """The HTTP server of embedded Kubernetes."""
        return self.kubernetes._http

    @property
    def tokens_seen(self):
        return self.emulator._first_seen


inside = Inside


def exchanges(box):
    """Return the live log of requests to the cloud, each with its answer, time and fault."""
    return box._gateway.log


def emulated_pool(box, name):
    """Return the cloud's own record of a pool, to read or to edit as from the console."""
    return box._pool(name)


def set_tick(box, seconds):
    """Set the shortest sleep on virtual time. A long one saves polls, and with them real time."""
    box._timeline.tick = seconds


def together(box, *calls):
    """Run calls side by side, as separate processes would, and return their futures."""
    return side_by_side(box._timeline, *calls)


def inject_when(box, fault, times, applies):
    """Spoil the requests for whose exchange `applies` holds."""
    box._gateway.injections.append(Injection(fault, times, applies))


def before_each_request(box, observer):
    """Tell `observer` of each exchange just before the cloud sees it, after earlier observers."""
    gateway = box._gateway
    if not hasattr(gateway, "observers"):
        gateway.observers, fault_for = [], gateway._fault_for

        def observed(exchange):
            for each in gateway.observers:
                each(exchange)
            return fault_for(exchange)

        gateway._fault_for = observed
    gateway.observers.append(observer)


def equipped(cloud, open_sandbox=Sandbox, **options):
    """Open a sandbox on virtual time, with all that `tests/support` adds to its parts."""
    with mock.patch.multiple(_sandbox, EmbeddedBackend=Embedded, emulator_for=with_settings):
        return open_sandbox(cloud, clock="virtual", **options)


def on_control_plane(control_plane, open_sandbox, *args, **options):
    """Open a sandbox on a control plane that is already running, which saves starting one."""
    lent = nullcontext(control_plane)
    with mock.patch.multiple(_sandbox, ControlPlane=lambda: lent, RealBackend=Real):
        return open_sandbox(*args, kubernetes="real", **options)


def kubernetes_alone(timeline, control_plane=None, authenticate=lambda token: None):
    """Start an empty cluster with no cloud, for a `with`. By default it is embedded."""
    if control_plane:
        return closing(Real(timeline, authenticate, control_plane))
    return closing(Embedded(timeline, authenticate))
