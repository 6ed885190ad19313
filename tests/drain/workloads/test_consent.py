"""Harm that can be foreseen needs a waiver, and what is harmless needs none."""

import pytest

from nodepools import Autoscaling, DrainPolicy, InvalidInputError, Taint
from nodepools.events import Changed

# Jobs and claims


def running_job(stage, **spec):
    blue = stage.pool("blue")
    stage.app("export", kind="Job", spec=spec, pace={"run": 300})
    stage.pool("green")
    return blue


def test_a_job_with_no_retry_would_fail_for_good(stage):
    blue = running_job(stage, backoffLimit=0)
    stage.assert_refused(blue, "job-fails")
    stage.assert_waivable(blue, "job-fails", "default/export")


@pytest.mark.parametrize(("operator", "blocks"), [("NotIn", True), ("In", False)])
def test_so_would_one_that_fails_on_the_exit_code_of_a_signal(stage, operator, blocks):
    rule = {"action": "FailJob", "onExitCodes": {"operator": operator, "values": [42]}}
    assert running_job(stage, podFailurePolicy={"rules": [rule]}).plan("delete").blocked is blocks


FORGIVING = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    "spec",
    [{"backoffLimit": 2}, {"backoffLimit": 0, "podFailurePolicy": FORGIVING}],
    ids=["has retries", "forgives evictions"],
)
def test_a_job_that_will_try_again_needs_no_waiver(stage, spec):
    running_job(stage, **spec).delete()
    stage.assert_retired()


def test_nor_does_a_job_that_is_waited_for(stage):
    blue = running_job(stage, backoffLimit=0)
    blue.drain(policy=DrainPolicy(wait_for_jobs=True))
    assert [pod["status"]["phase"] for pod in stage.pods("export").values()] == ["Succeeded"]


@pytest.fixture
def with_a_claim(stage):
    blue = stage.pool("blue")
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("db"))
    stage.pool("green")
    return blue


def test_a_deleted_claim_lasts_only_as_long_as_its_pod(stage, with_a_claim):
    stage.remove("PersistentVolumeClaim", "db")
    stage.box.advance(10)
    stage.assert_refused(with_a_claim, "claim-deleted")
    stage.assert_waivable(with_a_claim, "claim-deleted", "default/db")


def test_any_other_claim_moves_with_its_pod(stage, with_a_claim):
    with_a_claim.delete()
    stage.assert_retired(db=1)


# What the rest of the cluster depends on

SERVICES = {
    "coredns": {"k8s-app": "kube-dns"},
    "cluster-autoscaler": {"app.kubernetes.io/name": "cluster-autoscaler"},
    "admitter": {},
}


def service_on_blue(stage, service, *, users_in="default", barrier="taint", **webhook):
    """Web runs on green, which takes no other pod."""
    blue = stage.pool("blue")
    stage.app(service, 2, namespace="kube-system", labels=SERVICES[service])
    stage.pool("green", taints=[Taint("web", "only")] if barrier == "taint" else [])
    tolerant = {"tolerations": [{"key": "web", "operator": "Exists"}]}
    stage.app("web", namespace=users_in, node_selector={"pool": "green"}, pod_spec=tolerant)
    if barrier == "cordon":
        stage.cordon(*stage.box.machines("green"))
    if service == "admitter":
        stage.webhook(service, "kube-system", **webhook)
    return blue


@pytest.mark.parametrize("barrier", ["taint", "cordon"])
@pytest.mark.parametrize("service", SERVICES)
def test_a_park_does_not_take_a_service_from_those_that_run_on(stage, service, barrier):
    blue = service_on_blue(stage, service, barrier=barrier)
    stage.assert_refused(blue, "last-backend", "scale_to_zero")
    stage.assert_waivable(blue, "last-backend", f"kube-system/{service}", "scale_to_zero")


@pytest.mark.parametrize("service", SERVICES)
def test_it_may_if_only_the_system_runs_on(stage, service):
    service_on_blue(stage, service, users_in="kube-system").scale_to_zero()
    assert stage.box.machines("blue") == []


def test_it_may_take_a_webhook_that_fails_open(stage):
    service_on_blue(stage, "admitter", failurePolicy="Ignore").scale_to_zero()
    assert stage.box.machines("blue") == []


def test_it_may_if_the_service_can_move(stage):
    service_on_blue(stage, "coredns", barrier=None).scale_to_zero()
    assert stage.box.machines("blue") == []
    assert stage.box.ready_pods("coredns", "kube-system") == 2


def test_where_room_is_short_the_service_gets_it_first(stage):
    blue = stage.pool("blue", 2)
    stage.app("admitter", cpu="1500m", namespace="policy")
    stage.webhook("admitter", "policy")
    stage.app("big", cpu="3")
    stage.pool("green")
    stage.app("web", node_selector={"pool": "green"})
    blue.scale_to_zero()
    assert (stage.box.fewest_ready("admitter", "policy"), stage.box.ready_pods("big")) == (1, 0)


def test_a_pool_that_may_grow_gives_no_home_to_a_daemon_that_shuns_it(stage):
    blue = stage.pool("blue")
    stage.app("admitter", kind="DaemonSet", node_selector={"pool": "blue"})
    stage.webhook("admitter")
    stage.pool("green", autoscaling=Autoscaling(1, 3))
    stage.app("web", node_selector={"pool": "green"})
    stage.assert_refused(blue, "last-backend")


def test_a_webhook_keeps_a_pod_however_loose_its_budget(stage):
    blue = stage.pool("blue", 2)
    stage.app("admitter", 2, pace={"start": 20}, max_unavailable=2)
    stage.webhook("admitter")
    stage.pool("green")
    blue.delete()
    assert stage.box.fewest_ready("admitter") == 1


def lone_webhook(stage, strategy, **webhook):
    blue = stage.pool("blue")
    stage.app("admitter", spec={"strategy": {"type": strategy}})
    stage.webhook("admitter", **webhook)
    stage.pool("green")
    return blue


def test_a_lone_webhook_could_not_admit_its_own_replacement(stage):
    blue = lone_webhook(stage, "Recreate")
    stage.assert_refused(blue, "last-backend")
    stage.assert_waivable(blue, "last-backend", "default/admitter")


def test_one_that_exempts_its_own_namespace_can_move(stage):
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]}
    lone_webhook(stage, "Recreate", namespaceSelector={"matchExpressions": [others]}).delete()
    stage.assert_retired(admitter=1)


def test_one_that_can_be_surged_is_never_without_a_pod(stage):
    lone_webhook(stage, "RollingUpdate").delete()
    stage.assert_retired(admitter=1)
    assert stage.box.fewest_ready("admitter") == 1


# Data

EMPTY = {"emptyDir": {}}
ON_HOST = {"hostPath": {"path": "/srv/app"}}
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def mounting(*volumes):
    """Each volume is a name, a mount path and a source. A path may end in `:ro`."""
    mounts = [
        {"name": name, "mountPath": path.removesuffix(":ro"), "readOnly": path.endswith(":ro")}
        for name, path, _ in volumes
    ]
    return {
        "containers": [{"name": "app", "image": "app", "volumeMounts": mounts}],
        "volumes": [{"name": name, **source} for name, _, source in volumes],
    }


def store(stage, kind, *volume, **options):
    blue = stage.pool("blue")
    if kind == "operator":
        stage.operator("store", 1, stage.owned_by("Quorum", "store"), **mounting(volume))
    else:
        stage.app("store", kind=kind, pod_spec=mounting(volume), **options)
    stage.pool("green")
    return blue


@pytest.mark.parametrize(
    ("kind", "name", "path", "source"),
    [
        ("Deployment", "data", "/srv", EMPTY),
        ("Deployment", "files", "/data", EMPTY),
        ("StatefulSet", "segments", "/srv/segments", EMPTY),
        ("StatefulSet", "segments", "/srv/segments", ON_HOST),
        ("operator", "segments", "/srv/segments", EMPTY),
        ("operator", "segments", "/srv/segments", ON_HOST),
        ("Deployment", "repos", "/srv/git", {"hostPath": {"path": "/mnt/git"}}),
        ("StatefulSet", "files", "/var/lib/sql", {"hostPath": {"path": "/usr/local/sql/data"}}),
        ("StatefulSet", "data", "/home/app/state", EMPTY),
        ("StatefulSet", "broker-logs", "/var/lib/broker/data", EMPTY),
    ],
)
def test_data_on_a_node_needs_a_waiver(stage, kind, name, path, source):
    blue = store(stage, kind, name, path, source)
    stage.assert_refused(blue, "local-data")
    stage.assert_waivable(blue, "local-data", "default/store")


@pytest.mark.parametrize(
    ("kind", "name", "path", "source"),
    [
        ("Deployment", "work", "/srv/work", EMPTY),
        ("Deployment", "scratch-data", "/srv/work", EMPTY),
        ("StatefulSet", "spare", "/tmp", EMPTY),
        ("StatefulSet", "cache", "/srv/pages", EMPTY),
        ("StatefulSet", "home", "/home/app", EMPTY),
        ("StatefulSet", "logs", "/var/log/app", ON_HOST),
        ("StatefulSet", "segments", "/srv/segments:ro", ON_HOST),
        ("operator", "sockets", "/run/app", EMPTY),
        ("DaemonSet", "data", "/data", ON_HOST),
        ("Deployment", "scratch-data", "/data", EMPTY),
        ("Deployment", "tmp", "/var/lib/proxy", EMPTY),
        ("Deployment", "driver-dir", "/var/lib/kubelet/provisioner/disk", EMPTY),
        ("StatefulSet", "erlang-cookie", "/var/lib/broker", EMPTY),
        ("StatefulSet", "auto-instrumentation", "/agent", EMPTY),
        ("StatefulSet", "zones", "/zones", {"hostPath": {"path": "/usr/share/zoneinfo"}}),
    ],
)
def test_scratch_needs_none(stage, kind, name, path, source):
    assert stage.blockers(store(stage, kind, name, path, source).plan("delete")) == set()


@pytest.mark.parametrize("source", [EMPTY, ON_HOST])
def test_nor_does_data_that_its_owner_calls_disposable(stage, source):
    store(stage, "StatefulSet", "data", "/data", source, annotations=SAFE).delete()
    stage.assert_retired(store=1)


def test_kube_system_does_not_make_data_disposable(stage):
    blue = store(stage, "StatefulSet", "series", "/data", EMPTY, namespace="kube-system")
    stage.assert_refused(blue, "local-data")


def test_a_claim_on_a_host_path_is_data(stage):
    blue = stage.pool("blue")
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("db", **ON_HOST))
    stage.pool("green")
    stage.assert_refused(blue, "local-data")


def test_of_what_charts_install_only_real_data_blocks(real):
    def apart(app):
        term = {"labelSelector": {"matchLabels": {"app": app}}}
        terms = [term | {"topologyKey": "kubernetes.io/hostname"}]
        rules = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        return {"affinity": {"podAntiAffinity": rules}}

    tmp, home = ("tmp", "/tmp", EMPTY), ("user-home", "/home/app", EMPTY)
    cache, tools = ("render-cache", "/var/cache/app", EMPTY), ("plugins", "/opt/plugins", EMPTY)
    proc = ("proc", "/host/proc:ro", {"hostPath": {"path": "/proc"}})
    sessions, series = ("session-data", "/data", EMPTY), ("series", "/var/lib/series", EMPTY)
    charts = [
        ("delivery", "portal", "Deployment", 3, mounting(tmp, home) | apart("portal"), None),
        ("delivery", "renderer", "Deployment", 2, mounting(tmp, cache, tools), None),
        ("delivery", "syncer", "StatefulSet", 1, mounting(tmp, home), None),
        ("edge", "proxy", "Deployment", 2, mounting(cache) | apart("proxy"), 1),
        ("edge", "certs", "Deployment", 1, mounting(tmp), None),
        ("edge", "sessions", "Deployment", 1, mounting(sessions), None),
        ("metrics", "collector", "DaemonSet", 3, mounting(proc), None),
        ("metrics", "history", "StatefulSet", 2, mounting(tmp, series), 1),
    ]
    blue = real.pool("blue", 3)
    for space, app, kind, count, spec, minimum in charts:
        real.app(app, count, namespace=space, kind=kind, pod_spec=spec, min_available=minimum)
    real.pool("green", 3)

    blockers = [finding for finding in blue.plan("delete").findings if finding.blocking]
    assert {(finding.code, finding.objects[0]) for finding in blockers} == {
        ("local-data", "deployment/edge/sessions"),
        ("local-data", "statefulset/metrics/history"),
    }
    real.assert_refused(blue, "local-data")

    blue.delete(allow={"local-data:edge/sessions", "local-data:metrics/history"}, timeout=120)
    real.assert_retired()
    for space, app, _, count, *_ in charts:
        assert real.box.ready_pods(app, space) >= count, app


# A namespace that is disposable


def test_one_waiver_covers_all_of_a_namespace_and_nothing_else(stage):
    blue = stage.pool("blue")
    data = mounting(("data", "/data", EMPTY))
    stage.app("db", namespace="preview", kind="StatefulSet", pod_spec=data, min_available=1)
    stage.app("seed", namespace="preview", kind="Job", spec={"backoffLimit": 0})
    stage.app("shell", namespace="preview", kind="Pod")
    stage.app("debug", kind="Pod")
    stage.pool("green")
    assert stage.blockers(blue.plan("delete", allow={"*:preview"})) == {"no-controller"}
    blue.delete(allow={"*:preview", "no-controller:default/debug"})
    stage.assert_retired()


@pytest.mark.parametrize("waiver", ["*", "*:", "*:*"])
def test_no_waiver_covers_everything(stage, waiver):
    with pytest.raises(InvalidInputError):
        stage.pool("blue").delete(allow={waiver})
    assert stage.box.writes() == []


# What comes after the plan


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"spec": {"strategy": {"type": "Recreate"}}}, "single-replica"),
        ({"kind": "Job", "pace": {"run": 3000}}, "job-interrupted"),
    ],
)
def test_a_pod_that_lands_after_the_plan_gets_its_warning_too(stage, options, code):
    blue = stage.pool("blue", autoscaling=Autoscaling(1, 3))
    stage.pool("green")
    pending = [options]

    def deploy(event):
        if isinstance(event, Changed) and pending:
            with stage.closed("green"):
                stage.app("late", **pending.pop())

    result = blue.scale_to_zero(on_event=deploy)

    assert [f.objects[0].rpartition("/")[2] for f in result.findings if f.code == code] == ["late"]
