"""With the last node group that has a role, EKS takes that role out of `aws-auth`.

Any other node that signs in by that line turns NotReady, and those may be where the pods went.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from nodepools import (
    AccessDeniedError,
    Finding,
    FindingCode,
    NodePoolError,
    State,
    UnreachableError,
)
from nodepools.provider import (
    Advice,
    ClusterState,
    Json,
    KubeRead,
    Option,
    ResourceId,
    at,
    listed,
    unless_missing,
    well_formed,
)
from nodepools_eks.client import EksClient
from nodepools_eks.states import NodegroupState

_AWS_AUTH = "/api/v1/namespaces/kube-system/configmaps/aws-auth"
_NODE_CLASSES = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"
_NOT_BY_INSTANCE_ROLE = ("fargate", "auto", "hybrid")
_VALUES_IN_A_FILTER = 200


@dataclass(frozen=True)
class NodeRoleCheck:
    client: EksClient
    pool: ResourceId
    cluster: ClusterState
    state: NodegroupState
    staying: Sequence[NodegroupState]

    def findings(self, kubernetes: KubeRead | None) -> list[Finding]:
        if "CONFIG_MAP" not in self._mode or not self._role or self._role in self._kept_roles:
            return []
        with well_formed(self.pool):
            entry = self._has_access_entry()
            if entry:
                return []
            if kubernetes is None:
                return [self._doubt(Advice(Option("drain", False), " keeps Kubernetes out of it"))]
            try:
                nodes = (kubernetes("/api/v1/nodes") or {}).get("items", ())
            except (AccessDeniedError, UnreachableError) as error:
                # An empty pool needs no Kubernetes. Any other waits for it.
                if isinstance(error, UnreachableError) and self.state.group.get("Instances"):
                    raise
                return [self._doubt("the nodes cannot be read")]
            return self._judge(kubernetes, self._outsiders(nodes), sure=entry is False)

    def _judge(
        self, kubernetes: KubeRead, outsiders: Mapping[str, str], *, sure: bool
    ) -> list[Finding]:
        users = [
            f"EC2NodeClass {each['metadata']['name']}"
            for each in (_if_readable(kubernetes, _NODE_CLASSES) or {}).get("items", ())
            if each.get("spec", {}).get("role") == self._role.rpartition("/")[2]
        ]
        if not (users or outsiders):
            return []
        mapped = _node_roles(_if_readable(kubernetes, _AWS_AUTH))
        if mapped is not None and self._role not in mapped:
            return []
        roles = self._roles_of(outsiders)
        users += [node for each, node in outsiders.items() if roles.get(each) == self._role]
        unknown = [node for each, node in outsiders.items() if each not in roles]
        if unknown and mapped is not None and not self._has_other_way_in(mapped):
            users += unknown
        if users and sure:
            fix = "Give those another role, or give this one an access entry."
            return [self._finding(f"That cuts off {listed(users)}.", fix, blocking=True)]
        if users:
            return [self._doubt("eks:DescribeAccessEntry is denied")]
        return [self._doubt(f"the role of {listed(unknown)} cannot be read")] if unknown else []

    @property
    def _mode(self) -> str:
        return str(self.cluster.raw.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP"))

    @property
    def _role(self) -> str:
        return _without_path(self.state.raw.get("nodeRole", ""))

    @property
    def _kept_roles(self) -> set[str]:
        kept = (each for each in self.staying if each.state is not State.DELETING)
        return {_without_path(each.raw.get("nodeRole", "")) for each in kept}

    def _has_access_entry(self) -> bool | None:
        """An entry overrules `aws-auth`, and outlives the node group. None if we may not ask."""
        if "API" not in self._mode:
            return False
        role = self.state.raw["nodeRole"]
        return self.client.optional("eks:DescribeAccessEntry", lambda: bool(self._entry(role)))

    def _entry(self, principal: str) -> Json:
        request = {"clusterName": self.cluster.name, "principalArn": principal}
        ask = partial(self.client.call, "eks", "describe_access_entry", self.pool, **request)
        return dict((unless_missing(ask) or {}).get("accessEntry", {}))

    def _has_other_way_in(self, mapped: Collection[str]) -> bool:
        """Whether some role can sign in as a node, and no node group accounts for it."""
        known = {self._role, *self._kept_roles}

        def only_known_entries() -> bool:
            arns = self.client.list_in(self.pool.cluster, "list_access_entries", "accessEntries")
            others = (self._entry(arn) for arn in arns if _without_path(arn) not in known)
            return not any(each.get("type", "").startswith("EC2_") for each in others)

        if not known.issuperset(mapped):
            return True
        action = "eks:ListAccessEntries"
        return "API" in self._mode and not self.client.optional(action, only_known_entries)

    def _outsiders(self, nodes: Collection[Json]) -> dict[str, str]:
        """Return the name of each EC2 node that is in no node group, by its instance."""
        groups = (each.group for each in (self.state, *self.staying))
        managed = {each["InstanceId"] for group in groups for each in group.get("Instances", ())}
        found = {}
        for node in nodes:
            name, labels = node["metadata"]["name"], node["metadata"].get("labels") or {}
            instance = (at(node, "spec.providerID") or "").rpartition("/")[2]
            if not (
                instance in managed
                or not instance.startswith("i-")
                or "eks.amazonaws.com/nodegroup" in labels
                or labels.get("eks.amazonaws.com/compute-type") in _NOT_BY_INSTANCE_ROLE
            ):
                found[instance] = name
        return found

    def _roles_of(self, instances: Collection[str]) -> dict[str, str]:
        """Return the role of each instance that AWS tells us about."""
        ask = self.client.optional
        profiles = ask("ec2:DescribeInstances", partial(self._profiles, [*instances])) or {}
        roles = {"": ""}
        for profile in {*profiles.values()} - {""}:
            if role := ask("iam:GetInstanceProfile", partial(self._held_by, profile)):
                roles[profile] = role
        return {each: roles[arn] for each, arn in profiles.items() if arn in roles}

    def _profiles(self, instances: Sequence[str]) -> dict[str, str]:
        """A node group's instance has none that matters: that group goes too, or keeps its role."""
        found = {}
        for start in range(0, len(instances), _VALUES_IN_A_FILTER):
            ids = {"Name": "instance-id", "Values": instances[start : start + _VALUES_IN_A_FILTER]}
            pages = self.client.every(
                "ec2", "describe_instances", "Reservations", self.pool, Filters=[ids]
            )
            for instance in (each for page in pages for each in page["Instances"]):
                managed = any(t["Key"] == "eks:nodegroup-name" for t in instance.get("Tags", ()))
                profile = instance.get("IamInstanceProfile", {}).get("Arn", "")
                found[instance["InstanceId"]] = "" if managed else profile
        return found

    def _held_by(self, profile: str) -> str:
        name = profile.rpartition("/")[2]
        reply = self.client.call("iam", "get_instance_profile", profile, InstanceProfileName=name)
        return next((_without_path(role["Arn"]) for role in reply["InstanceProfile"]["Roles"]), "")

    def _doubt(self, why: str) -> Finding:
        said = "Other nodes that sign in by it would turn NotReady, and there may be some: "
        fix = "If there are such nodes, map the role again afterwards."
        return self._finding(said + why + ".", fix)

    def _finding(self, said: str, fix: str, *, blocking: bool = False) -> Finding:
        message = (
            f"{self.pool} is the last node group with the role {self.state.raw['nodeRole']}, "
            f"so EKS takes that role out of aws-auth. "
        ) + said
        return Finding(FindingCode.NODE_ROLE_UNMAPPED, message, (str(self.pool),), fix, blocking)


def _if_readable(kubernetes: KubeRead, path: str) -> Mapping[str, Any] | None:
    """Return an empty object for one that is absent, and None if the server refuses."""
    try:
        return kubernetes(path) or {}
    except NodePoolError as error:
        if isinstance(error, UnreachableError) and path == _AWS_AUTH:
            raise
        return None


def _node_roles(aws_auth: Mapping[str, Any] | None) -> set[str] | None:
    """Return the roles that it maps to EC2 nodes, or None if it cannot be read."""
    if aws_auth is None:
        return None
    try:
        lines = yaml.safe_load((aws_auth.get("data") or {}).get("mapRoles", "")) or ()
        return {
            _without_path(line.get("rolearn") or line["roleARN"])
            for line in lines
            if "system:nodes" in (groups := line.get("groups") or ())
            and "system:node-proxier" not in groups  # Fargate's.
        }
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        return None


def _without_path(role: str) -> str:
    """`aws-auth` names a role without its path."""
    start, _, rest = role.partition("/")
    return rest and f"{start}/{rest.rpartition('/')[2]}"
