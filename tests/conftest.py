import gc
import os
from contextlib import ExitStack, closing

import pytest

from nodepools import Autoscaling, PoolSpec
from nodepools.events import PodEvicted
from nodepools.testing import Sandbox
from nodepools.testing._timeline import RealTimeline
from tests.inside import CLOUDS, equipped, inside, kubernetes_alone, on_control_plane, set_tick
from tests.support import slices
from tests.support.karpenter import with_real_crds
from tests.support.real import SharedControlPlane, obtainable

_PLANE = pytest.StashKey[SharedControlPlane]()


def pytest_addoption(parser):
    parser.addoption("--one-cloud", action="store_true", help="run the core's tests on one each")
    parser.addoption("--sample", type=int, default=1, metavar="N", help="run one test in N")


def pytest_configure():
    # The SDKs make millions of objects, and by default a tenth of the time goes to sweeping them.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "control_plane" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.control_plane)
    yield  # `-k` and `-m` choose first.
    kept = slices.on_one_cloud(items) if config.getoption("one_cloud") else items
    kept = slices.sample(kept, config.getoption("sample"))
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = sorted(kept, key=_turn)


def _turn(item):
    """The control plane's tests mostly wait, so they run first, beside nox's other sessions."""
    return not item.get_closest_marker("control_plane")


def pytest_runtest_setup(item):
    """An idle control plane still burns CPU. A test that needs it starts it again."""
    if not item.get_closest_marker("control_plane") and (
        plane := item.config.stash.get(_PLANE, None)
    ):
        plane.stop()


@pytest.fixture(autouse=True)
def no_way_out(monkeypatch):
    """Keep tests away from the developer's own clusters, proxies and metadata servers."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "KUBECONFIG":
            monkeypatch.delenv(name)
    for name in (
        "AWS_EC2_METADATA_DISABLED",
        "ALIBABA_CLOUD_ECS_METADATA_DISABLED",
        "NO_GCE_CHECK",
    ):
        monkeypatch.setenv(name, "true")


@pytest.fixture(scope="session")
def control_plane(pytestconfig):
    if not obtainable():
        pytest.skip("This platform has no etcd and Kubernetes binaries.")
    with SharedControlPlane() as plane:
        pytestconfig.stash[_PLANE] = plane
        yield plane


@pytest.fixture
def real_kube(control_plane):
    with (
        closing(RealTimeline()) as timeline,
        kubernetes_alone(timeline, control_plane) as backend,
    ):
        yield backend


@pytest.fixture
def embedded_kube():
    with closing(RealTimeline()) as timeline, kubernetes_alone(timeline) as backend:
        yield backend


@pytest.fixture(params=["embedded", pytest.param("real", marks=pytest.mark.control_plane)])
def kube(request):
    """An empty cluster on real time, once on each back end."""
    return request.getfixturevalue(f"{request.param}_kube")


@pytest.fixture
def sandbox():
    with ExitStack() as boxes:

        def open_sandbox(cloud, **options):
            box = boxes.enter_context(equipped(cloud, **options))
            set_tick(box, 10)
            return box

        yield open_sandbox


@pytest.fixture(params=CLOUDS)
def box(request, sandbox):
    return sandbox(request.param)


@pytest.fixture
def gke(sandbox):
    """One cloud, for what does not depend on which."""
    return sandbox("gke")


@pytest.fixture
def eks(sandbox):
    return sandbox("eks")


@pytest.fixture(params=["virtual", pytest.param("real", marks=pytest.mark.control_plane)])
def either(request, sandbox):
    """An EKS sandbox, once on each back end."""
    if request.param == "virtual":
        yield sandbox("eks")
        return
    with on_control_plane(request.getfixturevalue("control_plane"), Sandbox, "eks") as box:
        yield with_real_crds(box)


@pytest.fixture
def blue(box):
    """An autoscaling pool of three that runs a budgeted app, beside an empty pool `green`."""
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 5), tags={"team": "data"})
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    return blue


@pytest.fixture
def spec(box):
    """Makes specs that have whatever this cloud insists on."""
    return lambda name, **fields: PoolSpec(name, **{**inside(box).emulator.POOL_TEMPLATE, **fields})


@pytest.fixture
def interrupt():
    """A listener that presses Ctrl-C at the first eviction."""

    def interrupt(event):
        if isinstance(event, PodEvicted):
            raise KeyboardInterrupt

    return interrupt


@pytest.fixture
def codes():
    return lambda holder: [finding.code for finding in holder.findings]


@pytest.fixture
def sizing():
    def sizing(pool):
        info = pool.describe()
        return info.size, info.machines, info.autoscaling, info.parked

    return sizing
