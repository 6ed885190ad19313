"""Asking the API server beforehand what it would refuse."""

from collections.abc import Iterable
from functools import partial

from nodepools._drain import Right
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Item
from nodepools._engine.teardown.contents import right_to
from nodepools._kube import API_SERVER, ApiError, KubeClient
from nodepools._kube.client import answer_or_refusal


async def lacking(
    cluster: ClusterScope, verb: str, items: Iterable[Item]
) -> dict[Right, list[Item]]:
    """Return the items to which this user may not do that, by the right that it takes."""
    answers: dict[tuple[Right, str], bool] = {}

    async def may(right: Right, namespace: str) -> bool:
        if (right, namespace) not in answers:
            review = partial(_review, cluster.kube, right, namespace)
            answers[right, namespace] = await cluster.ctx.fetch(API_SERVER, review)
        return answers[right, namespace]

    denied: dict[Right, list[Item]] = {}
    for item in items:
        right = right_to(verb, item.collection)
        if not (await may(right, "") or await may(right, item.namespace)):
            denied.setdefault(right, []).append(item)
    return denied


async def refusal_to_delete(cluster: ClusterScope, item: Item) -> str:
    """Return what admission says against a delete, which only a dry run shows."""
    path = item.collection.path(item.namespace, item["metadata.name"])
    rehearse = partial(cluster.kube.request, "DELETE", path, body={"dryRun": ["All"]})
    answer = await cluster.ctx.fetch(API_SERVER, partial(answer_or_refusal, rehearse))
    return answer.said if isinstance(answer, ApiError) and answer.status not in (404, 409) else ""


def _review(client: KubeClient, right: Right, namespace: str) -> bool:
    answer = answer_or_refusal(partial(right.is_held, client, namespace))
    return isinstance(answer, ApiError) or answer  # A barred question says nothing of the right.
