import pytest

from nodepools.testing import Sandbox
from nodepools.testing._kubernetes.embedded.api import Api
from nodepools.testing._kubernetes.embedded.refusals import refusal
from tests.inside import on_control_plane
from tests.support.karpenter import Karpenter, with_real_crds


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
def busy():
    """Adds a NodePool that runs a budgeted app, beside an empty managed pool."""

    def busy(box, **options):
        options = options if options.get("static") else {"limits": {"cpu": 100}} | options
        pool = box.add_pool("default", kind="karpenter", **options)
        box.add_workload("web", replicas=3, max_unavailable=1)
        box.add_pool("green")
        return pool, Karpenter(box)

    return busy


@pytest.fixture
def settings():
    """All of a NodePool that its owner has written."""

    def settings(karpenter, name="default"):
        pool = karpenter.pool(name)
        spec = {key: value for key, value in pool["spec"].items() if value != {}}
        return spec, {k: v for k, v in pool.annotations.items() if k.startswith("nodepools")}

    return settings


@pytest.fixture
def refuse(monkeypatch):
    """Has embedded Kubernetes answer with a status whenever a condition holds of a request."""

    def refuse(status, message, applies):
        def answer(api, request):
            if applies(request):
                raise refusal(status, message)
            return usual(api, request)

        usual = Api.answer
        monkeypatch.setattr(Api, "answer", answer)

    return refuse
