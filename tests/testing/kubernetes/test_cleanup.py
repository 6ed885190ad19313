APPS = "/apis/apps/v1/namespaces/default"
WEB = f"{APPS}/deployments/web"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
BROKEN_API = {
    "metadata": {"name": "v1.metrics.example.com"},
    "spec": {
        "group": "metrics.example.com",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": "kube-system", "name": "metrics"},
    },
}


def test_dependents_follow_their_owner_in_the_background(kube, cluster):
    kube.add_workload("web", replicas=2)

    kube.request("DELETE", WEB)

    assert cluster.find(WEB) is None
    cluster.until(lambda: not cluster.pods("web"))
    assert cluster.find(f"{APPS}/replicasets")["items"] == []


def test_a_foreground_deletion_waits_for_the_last_pod(kube, cluster):
    kube.add_workload("web", annotations={"sandbox.nodepools.dev/stop-seconds": "never"})

    kube.request("DELETE", WEB, {"propagationPolicy": "Foreground"})
    cluster.until(lambda: kube.ready_pods("web") == 0)

    assert cluster.find(WEB)["metadata"]["finalizers"] == ["foregroundDeletion"]
    kube.remove_node(cluster.pods("web")[0]["spec"]["nodeName"])
    cluster.until(lambda: cluster.find(WEB) is None)
    assert cluster.pods("web") == []


def test_orphans_keep_running(kube, cluster):
    kube.add_workload("web")

    kube.request("DELETE", WEB, {"propagationPolicy": "Orphan"})

    cluster.until(lambda: cluster.find(WEB) is None)
    assert "ownerReferences" not in cluster.find(f"{APPS}/replicasets")["items"][0]["metadata"]
    assert kube.fewest_ready("web") == 1


def test_an_api_service_without_a_server_is_unavailable(kube, cluster, admin):
    kube.request("POST", API_SERVICES, BROKEN_API)

    def conditions():
        return cluster.find(f"{API_SERVICES}/v1.metrics.example.com")["status"].get("conditions")

    cluster.until(conditions)
    assert [(c["status"], c["reason"]) for c in conditions()] == [("False", "ServiceNotFound")]
    cluster.until(lambda: admin.send("GET", "/apis/metrics.example.com/v1").status == 503)


def test_the_embedded_collector_stalls_while_an_api_service_is_unavailable(virtual_cluster):
    cluster = virtual_cluster()
    kube = cluster.kube
    kube.add_workload("web")
    kube.request("POST", API_SERVICES, BROKEN_API)

    kube.request("DELETE", WEB, {"propagationPolicy": "Foreground"})
    kube.timeline.advance(3600)

    assert cluster.find(WEB)["metadata"]["finalizers"] == ["foregroundDeletion"]
    assert kube.ready_pods("web") == 1
    kube.request("DELETE", f"{API_SERVICES}/v1.metrics.example.com")
    cluster.until(lambda: cluster.find(WEB) is None)


def test_an_embedded_namespace_goes_with_all_it_holds(virtual_cluster):
    cluster = virtual_cluster()
    cluster.kube.add_workload("web", namespace="shop", replicas=2, min_available=2)
    cluster.kube.add_load_balancer("web", "shop")

    cluster.kube.request("DELETE", "/api/v1/namespaces/shop")

    cluster.until(lambda: cluster.find("/api/v1/namespaces/shop") is None)
    assert (cluster.pods("web", "shop"), cluster.kube.load_balancers()) == ([], set())


def test_a_balancer_goes_before_its_service_or_ingress(kube, cluster):
    service = "/api/v1/namespaces/default/services/web"
    ingresses = "/apis/networking.k8s.io/v1/namespaces/default/ingresses"
    backend = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
    kube.add_load_balancer("web")
    kube.request("POST", ingresses, {"metadata": {"name": "door"}, "spec": backend})
    cluster.until(lambda: kube.load_balancers() == {"default/web", "default/door"})

    for path in (service, f"{ingresses}/door"):
        assert kube.request("DELETE", path)["metadata"]["finalizers"]

    cluster.until(lambda: not cluster.find(service) and not cluster.find(f"{ingresses}/door"))
    assert kube.load_balancers() == set()


def test_a_claim_outlives_its_pod_and_takes_its_volume_along(kube, cluster):
    templates = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    kube.add_workload("db", kind="StatefulSet", spec=templates)
    [volume] = cluster.find(VOLUMES)["items"]
    assert volume["spec"]["claimRef"]["name"] == "data-db-0"

    kube.request("DELETE", f"{CLAIMS}/data-db-0")
    kube.timeline.advance(0.3)
    assert cluster.find(f"{CLAIMS}/data-db-0")["status"]["phase"] == "Bound"

    kube.request("DELETE", f"{APPS}/statefulsets/db")
    cluster.until(lambda: not cluster.find(VOLUMES)["items"])
    assert cluster.find(f"{CLAIMS}/data-db-0") is None


def test_a_retained_volume_pins_its_pod_and_stays(kube, cluster):
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["b"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    kube.request("POST", VOLUMES, {"metadata": {"name": "disk"}, "spec": spec})
    claim = {"metadata": {"name": "data"}, "spec": CLAIM | {"volumeName": "disk"}}
    cluster.until(lambda: cluster.find(f"{VOLUMES}/disk")["status"]["phase"] == "Available")
    kube.request("POST", CLAIMS, claim)
    mounted = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    kube.add_workload("db", kind="Pod", pod_spec=mounted)
    assert len(kube.pods_on("b")) == 1

    kube.remove_node("b")
    kube.request("DELETE", f"{CLAIMS}/data")

    cluster.until(lambda: cluster.find(f"{VOLUMES}/disk")["status"]["phase"] == "Released")
