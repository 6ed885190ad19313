"""Fargate profiles, which must go before their cluster can, and one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodepools import AccessDeniedError, Finding, OperationFailedError
from nodepools.provider import Change, Json, Poll, ResourceId, RetryableError
from nodepools_eks import permissions
from nodepools_eks.client import EksClient
from nodepools_eks.errors import is_denial
from nodepools_eks.states import failed_delete


def profiles(client: EksClient, cluster: ResourceId) -> list[str]:
    return client.list_in(cluster, "list_fargate_profiles", "fargateProfileNames")


def preflight(client: EksClient, cluster: ResourceId, names: Sequence[str]) -> Iterator[Finding]:
    """A profile is a resource of its own, which a policy for the cluster does not cover."""
    for profile in (_Profile(client, cluster, name) for name in names):
        try:
            arn = profile.describe().get("fargateProfileArn")
        except AccessDeniedError as error:
            if not is_denial(error):
                raise
            yield permissions.missing(str(cluster), "eks:DescribeFargateProfile", str(profile))
        else:
            yield from permissions.lacking(client, str(cluster), {"eks:DeleteFargateProfile": arn})


def next_removal(client: EksClient, cluster: ResourceId) -> Change | None:
    left = [_Profile(client, cluster, name) for name in profiles(client, cluster)]
    for profile in left:
        if (status := profile.describe().get("status")) in ("CREATING", "DELETING"):
            raise RetryableError(f"{profile} is {status}")
    if not left:
        return None
    words = f"delete the Fargate profile {left[0].name}"
    return Change(words, left[0].delete, failed_before=left[0].failure)


@dataclass(frozen=True)
class _Profile:
    client: EksClient
    cluster: ResourceId
    name: str

    def __str__(self) -> str:
        return f"the Fargate profile {self.name} of {self.cluster}"

    def describe(self) -> Json:
        method = "describe_fargate_profile"
        return self.client.find(method, "fargateProfile", self, **self._names) or {}

    def delete(self) -> Poll:
        self.client.get("delete_fargate_profile", "fargateProfile", self, **self._names)
        return self._is_settled

    def failure(self) -> str | None:
        return failed_delete(self.describe())

    def _is_settled(self) -> bool:
        profile = self.describe()
        if why := failed_delete(profile):
            raise OperationFailedError(f"EKS failed to delete {self}: {why}", retryable=True)
        return profile.get("status") != "DELETING"

    @property
    def _names(self) -> dict[str, str]:
        return {"clusterName": self.cluster.parts[2], "fargateProfileName": self.name}
