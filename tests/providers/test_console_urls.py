"""The URL of a page in a cloud's console is an id."""

from urllib.parse import quote

import pytest

from nodepools import InvalidInputError, open_cluster, open_pool
from nodepools.provider.registry import resolve

AWS = "https://123456789012-abc123xy.eu-west-1.console.aws.amazon.com/eks"
EKS = "eks://123456789012/eu-west-1"
GOOGLE = "https://console.cloud.google.com/kubernetes"
SUBSCRIPTION = "00000000-0000-4000-8000-0000000000aa"
GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/Shop-RG"
ARM = f"{GROUP}/providers/Microsoft.ContainerService/managedClusters/Prod"
AZURE = "https://portal.azure.com/#@example.onmicrosoft.com/resource"
BLADE = "https://portal.azure.com/?l=en#view/Microsoft_Azure_ContainerService/Blade/~/overview"
AKS = f"aks://{SUBSCRIPTION}/shop-rg"
CLUSTER, POOL = "c" + "1a" * 16, "np" + "2b" * 16
ALIBABA = f"https://cs.console.aliyun.com/?spm=5176.2#/k8s/cluster/{CLUSTER}/v2"
ACK = f"ack://cn-shanghai/{CLUSTER}"
PLAIN_AWS = "https://eu-west-1.console.aws.amazon.com/eks/clusters/prod/nodegroups/blue"

PAGES = {
    f"{AWS}/clusters?region=eu-west-1": EKS,
    f"{AWS}/clusters/Prod?region=eu-west-1&selectedTab=cluster-compute-tab": f"{EKS}/Prod",
    f"{AWS}/clusters/prod/nodegroups/blue%5F1": f"{EKS}/prod/blue_1",
    f"{AWS}/home?region=eu-west-1#/clusters/prod?selectedTab=x": f"{EKS}/prod",
    f"{AWS}/home?region=us-east-2#/clusters/a/nodegroups/b": "eks://123456789012/us-east-2/a/b",
    "https://shop.awsapps.com/start/#/console?account_id=123456789012&destination="
    + quote(f"{PLAIN_AWS}?region=eu-west-1", safe=""): f"{EKS}/prod/blue",
    f"{GOOGLE}/list/overview?project=shop": "gke://shop",
    f"{GOOGLE}/clusters/details/us-east1/prod/nodes?hl=de&project=shop": "gke://shop/us-east1/prod",
    f"{GOOGLE}/clusters/details/us-east1-b/prod;tab=x?project=shop": "gke://shop/us-east1-b/prod",
    f"{GOOGLE}/nodepool/us-east1/prod/blue?a=1&project=shop": "gke://shop/us-east1/prod/blue",
    f"{GOOGLE}/nodepool/us-east1/a/b?project=example.com%3As": "gke://example.com:s/us-east1/a/b",
    f"{AZURE}/subscriptions/{SUBSCRIPTION}/overview": f"aks://{SUBSCRIPTION}",
    f"{AZURE}{GROUP}/overview": AKS,
    f"{AZURE}{ARM}/overview": f"{AKS}/prod",
    f"{AZURE}{ARM}/agentPools": f"{AKS}/prod",
    f"{AZURE}{ARM}/agentPools/blue/overview": f"{AKS}/prod/blue",
    f"{BLADE}/resourceId/{quote(f'{ARM}/agentPools/blue', safe='')}": f"{AKS}/prod/blue",
    f"{BLADE}/aksClusterId/{quote(ARM, safe='')}/nodePoolName/blue": f"{AKS}/prod/blue",
    "https://cs.console.aliyun.com/#/k8s/cluster/list?region=cn-beijing": "ack://cn-beijing",
    f"{ALIBABA}/info/overview?clusterType=ManagedKubernetes&region=cn-shanghai": ACK,
    f"{ALIBABA}/nodePool/{POOL}/info?tab=scaleActivities&region=cn-shanghai": f"{ACK}/{POOL}",
}
PASTES = [
    lambda url: url,
    lambda url: f" <{url}>\n",
    lambda url: url.removeprefix("https://"),
    lambda url: url.replace("&", "&amp;"),
    lambda url: url.replace("?", "\\?").replace("=", "\\=").replace("#", "\\#"),
]


@pytest.mark.parametrize(("url", "id"), PAGES.items())
def test_a_page_names_what_it_shows(url, id):
    assert {str(resolve(paste(url))[1]) for paste in PASTES} == {id}


def test_a_url_opens_a_handle():
    url = f"{GOOGLE}/nodepool/us-east1/prod/blue?project=shop"
    assert open_pool(url) == open_pool("gke://shop/us-east1/prod/blue")
    with pytest.raises(InvalidInputError, match="is a pool's id"):
        open_cluster(url)


@pytest.mark.parametrize(
    ("url", "form"),
    [
        (PLAIN_AWS, "eks://ACCOUNT/eu-west-1/prod/blue"),
        (PLAIN_AWS.replace("eu-west-1.", ""), "eks://ACCOUNT/REGION/prod/blue"),
        (f"{GOOGLE}/nodepool/us-east1/prod/blue", "gke://PROJECT/us-east1/prod/blue"),
        (f"{GOOGLE}/nodepool/us-east1/a/b?project=x&project=y", "gke://PROJECT/us-east1/a/b"),
        (f"{ALIBABA}/nodePool/{POOL}/info", f"ack://REGION/{CLUSTER}/{POOL}"),
    ],
)
def test_what_a_url_lacks_is_asked_for(url, form):
    with pytest.raises(InvalidInputError, match=f"Give {form} instead"):
        open_pool(url)


@pytest.mark.parametrize(
    "url",
    [
        f"{AWS}/clusters/prod".replace(".com/", ".com.example.org/"),
        f"{AWS}/clusters/prod".replace("/eks/", "/ecs/v2/"),
        f"{AWS}/clusters/prod/nodegroups/%2E%2E",
        f"{GOOGLE}/workload/overview?project=shop",
        f"{GOOGLE}/nodepool/us-east1/prod/..?project=shop",
        f"{AZURE}{GROUP}/providers/Microsoft.Compute/virtualMachines/vm/overview",
        f"https://example.org/#{ARM}",
        ALIBABA.replace("//cs.", "//ecs.") + "?region=cn-shanghai",
        "https://[",
        # Something in a cluster, which a delete must not take for the cluster.
        f"{AWS}/clusters/prod/node-pools/general-purpose",
        f"{AWS}/clusters/prod/fargate-profiles/x",
        f"{AWS}/clusters/prod/nodegroups/",
        f"{GOOGLE}/deployment/us-east1/prod/default/web?project=shop",
        f"{GOOGLE}/nodepools/details/us-east1/prod/blue?project=shop",
        f"{GOOGLE}/nodepool/us-east1/prod/?project=shop",
        f"{BLADE}/aksClusterId/{quote(ARM, safe='')}/resource~/%7B%22agentPoolName%22%3A1%7D",
        f"{ALIBABA}/nodePool/np2b2b?region=cn-shanghai",
        f"{ALIBABA}/workload/deployment/web?region=cn-shanghai",
    ],
)
def test_another_page_is_no_id(url):
    with pytest.raises(InvalidInputError, match=r"is not (an id|a valid)"):
        resolve(url)
