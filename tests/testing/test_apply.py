"""`Sandbox.apply`, on both back ends."""

import json
import re
from contextlib import nullcontext

import pytest
import yaml

from nodepools import InvalidInputError
from nodepools.testing import Sandbox
from tests.inside import inside, on_control_plane

WEB = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {deployed: 2025-01-31, window: 12:30, owner: Zoë}
spec:
  replicas: 3
  selector: {matchLabels: {app.kubernetes.io/name: site}}
  template:
    metadata: {labels: {app.kubernetes.io/name: site}}
    spec:
      tolerations:
      containers: [{name: app, image: app, resources: null}]
"""
BUDGET = """\
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1, selector: {matchLabels: {app.kubernetes.io/name: site}}}
"""
WIDGETS = """\
apiVersion: example.com/v1
kind: Widget
metadata: {name: one, namespace: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
IN_SHOP = WEB.replace("  name: web\n", "  name: web\n  namespace: shop\n")


@pytest.fixture(params=["embedded", pytest.param("real", marks=pytest.mark.control_plane)])
def either(request):
    if request.param == "real":
        box = on_control_plane(request.getfixturevalue("control_plane"), Sandbox, "gke")
    else:
        box = Sandbox("gke", clock="virtual")
    with box:
        box.add_pool("blue", size=2)
        box.is_real = request.param == "real"
        yield box


@pytest.fixture
def save(tmp_path):
    def save(text, name="app.yaml", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def names(box, path):
    return {
        each["metadata"]["name"] for each in inside(box).kubernetes.request("GET", path)["items"]
    }


def as_json(wrap):
    documents = yaml.safe_load_all(f"{BUDGET}---\n{WEB.replace('2025-01-31, window: 12:30', 'x')}")
    return json.dumps(wrap(list(documents)), indent="\t")


def test_a_users_app_is_ready_at_once_and_can_be_moved(either, save):
    either.apply(save(f"{BUDGET}---\n{WEB}"))
    assert either.ready_pods("web") == 3
    either.add_pool("green", size=2)

    either.open_pool("blue").delete()

    assert (either.ready_pods("web"), either.fewest_ready("web")) == (3, 2)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"---\n# nothing\n---\n{BUDGET}---\n---\n{WEB}...\n".replace("\n", "\r\n"), "utf-8-sig"),
        (f"{BUDGET}---\n{WEB}", "utf-16"),
        (f"\ufeff{BUDGET}\ufeff---\n{WEB}", "utf-8"),
        (as_json(lambda items: {"apiVersion": "v1", "kind": "List", "items": items}), "utf-8-sig"),
        (as_json(list), "utf-16"),
    ],
    ids=["windows", "powershell", "concatenated", "list", "array"],
)
def test_files_are_read_as_people_save_them(gke, save, text, encoding):
    gke.add_pool("blue")
    gke.apply(str(save(text, encoding=encoding)))
    assert gke.ready_pods("web") == 3
    assert names(gke, "/apis/policy/v1/poddisruptionbudgets") == {"web"}


def test_what_another_cluster_printed_is_made_afresh(either, gke, save):
    gke.add_pool("elsewhere")
    gke.apply(save(IN_SHOP))
    paths = ("/api/v1/pods", "/apis/apps/v1/replicasets", "/apis/apps/v1/deployments")
    lists = [inside(gke).kubernetes.request("GET", path) for path in paths]

    either.apply(save(yaml.safe_dump_all(map(dict, lists))))

    assert either.ready_pods("web", "shop") == len(names(either, "/api/v1/pods")) == 3


def test_a_folder_is_applied_in_the_order_that_works(either, save, tmp_path):
    save(IN_SHOP, "a/web.YML")
    save(WIDGETS, "b.yaml")
    save("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {a: b}}}", "z.yaml")
    save("not: a manifest", ".github/workflow.yaml")
    save("# Read me", "README.md")
    lacks = pytest.warns(UserWarning, match="left out CustomResourceDefinition .*, Widget")

    with nullcontext() if either.is_real else lacks:
        either.apply(tmp_path)

    assert either.ready_pods("web", "shop") == 3
    assert names(either, "/api/v1/namespaces?labelSelector=a%3Db") == {"shop"}
    assert not either.is_real or names(either, "/apis/example.com/v1/widgets") == {"one"}


def test_a_canary_with_the_same_labels_is_counted_apart(gke, save):
    gke.add_pool("blue")
    web = WEB.replace("app.kubernetes.io/name: site", "app: web")
    gke.apply(save(f"{web}---\n{web.replace('name: web', 'name: web-canary')}"))
    assert (gke.ready_pods("web"), gke.fewest_ready("web-canary")) == (3, 3)


def test_applying_again_updates(either, save):
    either.apply(save(WEB))
    either.apply(save(WEB.replace("replicas: 3", "replicas: 4")))
    assert either.ready_pods("web") == 4


def test_a_webhook_that_nothing_would_serve_is_left_out(either, save):
    hook = "apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\n"
    with pytest.warns(UserWarning, match="left out MutatingWebhookConfiguration"):
        either.apply(save(f"{hook}metadata: {{name: inject}}\n---\n{WEB}"))
    assert either.ready_pods("web") == 3


MISTAKES = {
    "syntax": "a: [",
    "template": "metadata:\n  name: {{ .Values.name }}",
    "values": "replicas: 3",
    "no name": "{apiVersion: v1, kind: ConfigMap}",
    "old budget": BUDGET.replace("policy/v1", "policy/v1beta1"),
    "limit": BUDGET.replace("maxUnavailable: 1", "maxUnavailable: one"),
    "kind": WEB.replace("Deployment", "Deploymnet"),
    "name": WEB.replace("name: web", "name: Web_1"),
    "namespace": IN_SHOP.replace("shop", "Shop"),
    "count": WEB.replace("replicas: 3", "replicas: three"),
    "selector": WEB.replace("site", "other", 1),
    "quantity": WEB.replace("null", "{requests: {memory: 1GB}}"),
    "shape": WEB.replace("{labels: {app.kubernetes.io/name: site}}", "{labels: [a]}"),
}


@pytest.mark.parametrize(
    ("either", "mistake"),
    [
        *(("embedded", each) for each in MISTAKES),
        # Only two, since a real namespace takes seconds to go.
        *(pytest.param("real", e, marks=pytest.mark.control_plane) for e in ("kind", "quantity")),
    ],
    indirect=["either"],
)
def test_bad_input_names_its_file_and_creates_nothing(either, save, tmp_path, mistake):
    save(IN_SHOP, "a.yaml")
    bad = save(MISTAKES[mistake], "b.yaml")

    with pytest.raises(InvalidInputError, match=re.escape(str(bad))):
        either.apply(tmp_path)

    assert names(either, "/apis/apps/v1/deployments") == set()
    assert "shop" not in names(either, "/api/v1/namespaces")


@pytest.mark.parametrize("name", ["missing.yaml", "", "empty.yaml"])
def test_a_path_without_objects_is_named(gke, save, tmp_path, name):
    save("# nothing\n", "empty.yaml")
    with pytest.raises(InvalidInputError, match=re.escape(str(tmp_path / name))):
        gke.apply(tmp_path / name)


def test_a_workload_without_room_says_why(gke, save):
    gke.add_pool("blue", size=1)
    with pytest.raises(TimeoutError, match=r"Deployment default/web.*Insufficient cpu"):
        gke.apply(save(WEB.replace("null", "{requests: {cpu: 3}}")))
