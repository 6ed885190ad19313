import pytest

from nodepools.testing._kubernetes.embedded.api import Api
from nodepools.testing._kubernetes.embedded.refusals import refusal
from tests.support.karpenter import Karpenter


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
