"""EC2, whose XML is in a dialect of its own."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import Group, profile_of, template_data


def describe_instances(cloud: Account, form: Mapping[str, str]) -> Json:
    wanted = {value for key, value in form.items() if key.startswith("Filter.1.Value.")}
    tags = {each.id: _tags(pool) for pool in cloud.pools.values() for each in pool.machines}
    instances = [
        {
            "instanceId": instance,
            "iamInstanceProfile": {"arn": profile_of(role)},
            "tagSet": [{"key": k, "value": v} for k, v in tags.get(instance, {}).items()],
        }
        for instance, role in cloud.machine_roles().items()
        if instance in wanted
    ]
    return {"reservationSet": [{"instancesSet": [each]} for each in instances]}


def describe_template(cloud: Account, form: Mapping[str, str]) -> Json:
    name = form.get("LaunchTemplateName") or form["LaunchTemplateId"]
    return {"launchTemplateVersionSet": [{"launchTemplateData": template_data(name)}]}


def _tags(pool: Group) -> dict[str, str]:
    tags = {k: v for k, v in pool.all_tags.items() if pool.propagates(k)}
    return tags | {"aws:autoscaling:groupName": pool.group_name}
