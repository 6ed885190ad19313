"""A drain outlives its process, the API server, its watches and its credentials."""

import itertools
import json
import signal
import subprocess
import sys

import pytest

from nodepools._kube import KubeClient
from nodepools._kube.informer import Informer, Store
from nodepools._kube.listing import PODS
from nodepools._kube.pods import Pod
from nodepools._runtime import Context, Runtime, Wait
from nodepools.events import NodeCordoned, PodEvicted
from nodepools.testing._http import Disconnect
from nodepools.testing._kubernetes.objects import timestamp

# The gate lets one pod of each app go, so that the kill falls between requests.
DRAIN = """
import sys, nodepools
apps = {"default/web", "default/db"}
def gate(pod):
    return (app := pod.partition("-")[0]) in apps and not apps.remove(app)
policy = nodepools.DrainPolicy(surge=True, gate=gate)
nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).drain(policy=policy, on_event=print)
"""


def test_a_drain_that_was_killed_is_finished_by_the_next(real):
    real.app("web", 4, start=0.3)
    real.app("db", 3, max_unavailable=1, start=0.3)
    real.app("lone", min_available=1, start=1)
    real.nodes()
    command = [sys.executable, "-uc", DRAIN, real.kube.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        changes = (line for line in process.stdout if "evicted" in line or "add a replica" in line)
        assert len(list(itertools.islice(changes, 3))) == 3
        process.send_signal(signal.SIGKILL)
    assert real.on_blue() == {"web", "db", "lone"}
    real.drain(surge=True)
    assert real.on_blue() == set()
    assert [real.kube.fewest_ready(app) for app in ("web", "db", "lone")] == [3, 2, 1]
    assert real.get("Deployment", "lone")["spec"]["replicas"] == 1


def test_an_eviction_that_was_cut_off_halfway_is_explained_and_waited_out(virtual):
    virtual.app("db", 3, max_unavailable=1)
    granted = {virtual.pods("db")[0]["metadata"]["name"]: timestamp(virtual.now())}
    virtual.patch(
        "PodDisruptionBudget", "db", {"status": {"disruptedPods": granted}}, part="/status"
    )
    assert "cut off" in virtual.stuck().findings[0].message
    virtual.drain(timeout=300)
    assert (virtual.on_blue(), virtual.kube.fewest_ready("db")) == (set(), 2)


def test_a_drain_rides_out_a_restart_of_the_api_server(scene):
    def restart():
        scene.kube.stop()
        scene.kube.timeline.after(40 if scene.is_virtual else 1, scene.kube.start)

    scene.app("web", 3)
    scene.app("db", 2, max_unavailable=1)
    result = scene.drain(timeout=240, on={PodEvicted: restart})
    assert (len(result.moves), scene.on_blue()) == (5, set())
    assert result.changes == ("cordoned 2 nodes", "evicted 5 pods")
    assert [scene.kube.fewest_ready(app) for app in ("web", "db")] == [2, 1]


def test_a_watch_that_has_expired_is_replaced_by_a_list(real):
    # A server that started on an empty etcd can serve a watch from any version.
    real.kube.stop()
    real.kube.start()
    run = Context(Runtime(), 60)
    informer = Informer(run, KubeClient.from_kubeconfig(run, real.kube.kubeconfig, None))
    pods = Store(PODS, Pod.parse)

    async def follow():
        await informer.refresh([pods])
        real.app("web", 2)
        pods.version = 1  # From before the server's watch cache began.
        while len(pods.items) < 2:
            await informer.follow([pods])
            await Wait(1, until=informer.has_events)

    run.run(follow())
    assert real.asked("list", "pods") == 2


def test_credentials_are_fetched_again_when_they_stop_working(real, tmp_path):
    real.app("web", 2)
    config = json.loads(real.kube.kubeconfig.read_text())
    good = config["users"][0]["user"]["token"]
    passing = json.loads(real.kube.kubeconfig_for("passing").read_text())["users"][0]["user"]
    token = tmp_path / "token"
    token.write_text(passing["token"])
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (tmp_path / "config").write_text(json.dumps(config))

    def revoke():
        real.kube.request("DELETE", "/api/v1/namespaces/default/serviceaccounts/passing")
        token.write_text(good)

    # The server remembers for ten seconds that a token was good.
    began = real.now()
    real.drain(
        kubeconfig=tmp_path / "config",
        on={NodeCordoned: revoke},
        gate=lambda pod: real.now() > began + 11,
    )
    assert real.asked("create", "pods/eviction", user="admin") == 2


@pytest.mark.parametrize("lost", ["PATCH", "POST"])
def test_a_change_whose_answer_is_lost_is_counted_and_not_doubled(virtual, monkeypatch, lost):
    virtual.app("web", 4)
    answer, dropped = virtual.kube._http.handler, []

    def lose_the_first(request):
        response = answer(request)
        if request.method == lost and "review" not in request.path:
            dropped.append(request.path)
            if len(dropped) == 1:
                raise Disconnect
        return response

    monkeypatch.setattr(virtual.kube._http, "handler", lose_the_first)
    assert virtual.drain().changes == ("cordoned 2 nodes", "evicted 4 pods")
    assert virtual.kube.fewest_ready("web") == 3
