import os
import subprocess
import sys

import pytest

from nodepools._model.errors import InvalidInputError, MissingExtraError, UnreachableError
from nodepools.testing import Sandbox
from nodepools.testing._kubernetes.credentials import Authority
from nodepools.testing._kubernetes.objects import ApiError
from nodepools.testing._kubernetes.real.binaries import PROGRAMS, programs
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from tests.support.real import obtainable

pytestmark = pytest.mark.skipif(os.name != "posix", reason="A control plane needs POSIX.")

PARENT = """
import sys
from nodepools.testing._kubernetes.real.processes import Processes

processes = Processes({"child": sys.argv[1]})
processes.start("child", {})
print(processes.folder, flush=True)
sys.stdin.read()
"""


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in PROGRAMS:
        script(tmp_path / name, "exec /bin/sleep 60")
    monkeypatch.setenv("NODEPOOLS_CONTROL_PLANE", str(tmp_path))
    return tmp_path


def test_the_named_folder_must_hold_every_program(folder):
    assert programs()["etcd"] == folder / "etcd"

    (folder / "etcd").unlink()
    with pytest.raises(InvalidInputError, match="lacks etcd"):
        programs()


def test_programs_on_the_path_are_used(folder, monkeypatch):
    monkeypatch.delenv("NODEPOOLS_CONTROL_PLANE")
    monkeypatch.setenv("PATH", str(folder))

    assert programs()["kubectl"] == folder / "kubectl"


def test_a_failed_start_quotes_the_log(folder):
    script(folder / "etcd", "echo the disk is full; exit 1")

    with pytest.raises(UnreachableError, match=r"(?s)etcd exited.*the disk is full"):
        ControlPlane()


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "trustme", None)

    with pytest.raises(MissingExtraError, match=r"trustme.*nodepools\[testing\]"):
        Authority()


def test_nothing_outlives_a_killed_parent(tmp_path):
    os.mkfifo(lifeline := tmp_path / "lifeline")
    child = script(tmp_path / "child", f'exec /bin/sh -c "/bin/sleep 30; echo alive" > {lifeline}')
    command = [sys.executable, "-c", PARENT, child]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        scratch = parent.stdout.readline().strip()
        assert os.access(scratch, os.F_OK)
        with lifeline.open() as last_words:
            parent.kill()
            assert last_words.read() == ""

    assert not os.access(scratch, os.F_OK)


def test_kubectl_works_on_both_back_ends(control_plane, kube, cluster, tmp_path):
    kube.add_workload("web", node_selector={"pool": "a"})
    kubectl = [control_plane.kubectl, "--kubeconfig", kube.kubeconfig, "--cache-dir", tmp_path]

    listing = subprocess.check_output([*kubectl, "get", "no,deploy", "-o", "name"], text=True)
    subprocess.run([*kubectl, "drain", "a"], check=True)

    assert listing.split() == ["node/a", "node/b", "deployment.apps/web"]
    assert kube.pods_on("a") == []


def test_the_api_server_has_no_route_to_a_service(real_kube, control_plane):
    port = control_plane.port
    services = "/api/v1/namespaces/default/services"
    spec = {"type": "ExternalName", "externalName": "localhost"}
    real_kube.request("POST", services, {"metadata": {"name": "hook"}, "spec": spec})
    webhook = {
        "name": "hook.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "hook", "port": port}},
        "rules": [
            {
                "operations": ["UPDATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["services"],
            }
        ],
    }
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    real_kube.request("POST", hooks, {"metadata": {"name": "hook"}, "webhooks": [webhook]})

    def refused_for_want_of_a_route():
        try:
            real_kube.request("PATCH", f"{services}/hook?dryRun=All", {})
        except ApiError as error:
            return "no-cluster-network" in str(error)
        return False

    real_kube.timeline.wait_for(refused_for_want_of_a_route, "the webhook", 30)


@pytest.mark.control_plane
@pytest.mark.skipif(not obtainable(), reason="This platform has no etcd and Kubernetes binaries.")
def test_a_sandbox_runs_its_own_control_plane_and_recreates_it_empty():
    with Sandbox("gke", kubernetes="real") as box:
        for _ in range(2):
            assert (box.pools(), box.cordoned(), box.ready_pods("web")) == ([], [], 0)
            blue = box.add_pool("blue", size=1)
            box.add_workload("web")
            box.add_pool("green", size=1)
            blue.drain()
            assert (box.cordoned(), box.ready_pods("web")) == (box.machines("blue"), 1)
            box.recreate_cluster()
