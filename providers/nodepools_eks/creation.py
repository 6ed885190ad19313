"""The body of a create: a spec, laid over what a clone can inherit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from nodepools import Finding, FindingCode, InvalidInputError, PoolSpec
from nodepools.provider import ClusterState, Json, PoolState, about_version, well_formed, without
from nodepools_eks import findings, images
from nodepools_eks.client import EksClient
from nodepools_eks.specs import body_of, canonical, overlaid, software_of

_EKSCTL_LABEL = "alpha.eksctl.io/nodegroup-name"
_EKSCTL_TAGS = ("alpha.eksctl.io/", "eksctl.io/", "eksctl.cluster.k8s.io/")
_IMAGE = ("amiType", "version", "releaseVersion")
_HOW = "Name a version of it that has the image you want, in native.launchTemplate."


@dataclass(frozen=True)
class NewNodegroup:
    client: EksClient
    pool: str
    cluster: ClusterState
    spec: PoolSpec
    like: PoolState | None

    @cached_property
    def body(self) -> Json:
        """It lacks the cluster, the sizing and our marks."""
        body = overlaid(self._inherited(), self._wanted)
        if template := self._template:
            body["launchTemplate"] = template
            if self._wanted.keys() & {"diskSize", "remoteAccess"}:
                raise InvalidInputError(
                    f"{self.spec.name} has a launch template, so EKS takes neither disk_gb nor "
                    "remoteAccess for it. Set those in the template."
                )
            if self._wanted.get("instanceTypes") and self._template_holds("InstanceType"):
                raise InvalidInputError(
                    f"The launch template of {self.spec.name} sets the instance type, so EKS takes "
                    "no machine_type. Name another version of it in native['launchTemplate']."
                )
        if self._has_custom_image:  # That is the launch template's doing.
            self._refuse_other_software()
            body = without(body, *_IMAGE)
        elif body.get("releaseVersion", "").startswith("ami-"):
            raise InvalidInputError(f"EKS takes an AMI's id only in a launch template. {_HOW}")
        needs = {"subnets": "PoolSpec.subnets", "nodeRole": "native={'nodeRole': ARN}"}
        if lacking := [how for key, how in needs.items() if not body.get(key)]:
            message = f"To create {self.spec.name}, EKS needs {' and '.join(lacking)}."
            raise InvalidInputError(message)
        return {key: value for key, value in body.items() if value not in ({}, [])}

    def findings(self) -> Iterator[Finding]:
        if not self._has_custom_image:
            asked = self._wanted.get("version") or _version_in(self._wanted.get("releaseVersion"))
            yield from about_version(self.pool, asked, self.cluster, self.like, may_lag=False)
        elif self.like and self.spec.image and not self._has_new_template:
            message = (
                f"{self.pool} gets no newer image than {self.like.key}: their launch template "
                f"names {self.like.spec.image or 'a custom AMI'}."
            )
            yield Finding(FindingCode.SAME_IMAGE, message, (self.pool,), _HOW)
        if self.like:
            yield from findings.about_clone(self.pool, self.like, self.body)
        if self.like and self._has_new_template and self._template_data is None:
            message = (
                f"The launch template of {self.pool} cannot be read. EKS refuses the pool if the "
                f"template sets an image or an instance type that {self.like.key} sets itself."
            )
            fix = "Grant ec2:DescribeLaunchTemplateVersions."
            yield Finding(FindingCode.MISSING_RIGHT, message, (self.pool,), fix)

    @cached_property
    def _wanted(self) -> Json:
        return body_of(canonical(self.spec)) | software_of(self.spec)

    @property
    def _has_custom_image(self) -> bool:
        return self._wanted.get("amiType") == "CUSTOM" or self._template_holds("ImageId")

    def _refuse_other_software(self) -> None:
        held = ({} if self._has_new_template else self._old) | {"amiType": "CUSTOM"}
        if any(self._wanted[key] != held.get(key) for key in _IMAGE if key in self._wanted):
            raise InvalidInputError(
                f"The launch template of {self.spec.name} has a custom AMI, which decides its "
                f"version and its image. {_HOW}"
            )

    @cached_property
    def _old(self) -> Json:
        return body_of(self.like.spec) if self.like else {}

    def _inherited(self) -> Json:
        body = without(self._old, *_IMAGE) | self._inherited_image()
        if self._template:
            body = without(body, "diskSize", "remoteAccess")
        if self._old and self._template_holds("InstanceType"):
            body = without(body, "instanceTypes")
        # eksctl finds a group's nodes by this label, and would drain the clone's with the old's.
        if _EKSCTL_LABEL in body.get("labels", ()):
            body["labels"] = body["labels"] | {_EKSCTL_LABEL: self.spec.name}
        tags = body.get("tags", {})
        return body | {"tags": {k: v for k, v in tags.items() if not k.startswith(_EKSCTL_TAGS)}}

    def _inherited_image(self) -> Json:
        old, wanted = self._old.get("amiType", "CUSTOM"), self._wanted
        if old == "CUSTOM" or "amiType" in wanted or self._template_holds("ImageId"):
            return {}
        held = self._has_new_template and (self._template_data or {}).get("InstanceType")
        types = wanted.get("instanceTypes") or ([held] if held else [])
        if not types and old.endswith("_GPU"):  # AL2 has one image for all accelerators.
            types = self._old.get("instanceTypes", [])
        image = images.suited(old, types, self.cluster.version)
        # A new group must have its cluster's version, and a release is of one version and image.
        is_unpinned = self.spec.image or "version" in wanted
        if image != old or is_unpinned or self._old.get("version") != self.cluster.version:
            return {"amiType": image}
        return {key: self._old[key] for key in _IMAGE if key in self._old}

    @cached_property
    def _template(self) -> Json:
        wanted: Json = self._wanted.get("launchTemplate", {})
        # Another template has versions of its own.
        old = {} if wanted.keys() & {"id", "name"} else self._old.get("launchTemplate", {})
        template = old | wanted
        return without(template, "name") if "id" in template else template

    @property
    def _has_new_template(self) -> bool:
        return not self._template.items() <= self._old.get("launchTemplate", {}).items()

    def _template_holds(self, field: str) -> bool:
        """A node group's description shows what its template holds. Another must be read."""
        if self._has_new_template:
            matters = self.like or software_of(self.spec)
            return bool(matters) and field in (self._template_data or {})
        if field == "ImageId":
            return self._old.get("amiType") == "CUSTOM"
        return bool(self._template) and not self._old.get("instanceTypes")

    @cached_property
    def _template_data(self) -> Json | None:
        names = {"id": "LaunchTemplateId", "name": "LaunchTemplateName"}
        request = {theirs: self._template[k] for k, theirs in names.items() if k in self._template}
        request["Versions"] = [self._template.get("version", "$Default")]

        def read() -> Json:
            method = "describe_launch_template_versions"
            reply = self.client.call("ec2", method, self.pool, **request)
            with well_formed(f"the launch template of {self.pool}"):
                data = reply["LaunchTemplateVersions"][0]["LaunchTemplateData"]
            # Its user data may be secret.
            return {key: data[key] for key in ("ImageId", "InstanceType") if key in data}

        return self.client.optional("ec2:DescribeLaunchTemplateVersions", read)


def _version_in(release: str | None) -> str | None:
    """Amazon Linux's are like `1.34.1-20251108`. Bottlerocket counts its own: `1.50.0-80378023`."""
    match = re.fullmatch(r"(1\.\d+)\.\d+-20\d{6}", release or "")
    return match[1] if match else None
