"""EC2, whose XML is in a dialect of its own."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import profile_of, template_data


def describe_instances(cloud: Account, form: Mapping[str, str]) -> Json:
    wanted = {value for key, value in form.items() if key.startswith("Filter.1.Value.")}
    pools = {machine.id: pool.name for pool in cloud.pools.values() for machine in pool.machines}
    instances = [
        {
            "instanceId": instance,
            "iamInstanceProfile": {"arn": profile_of(role)},
            "tagSet": [{"key": "eks:nodegroup-name", "value": pools[instance]}]
            if instance in pools
            else [],
        }
        for instance, role in cloud.machine_roles().items()
        if instance in wanted
    ]
    return {"reservationSet": [{"instancesSet": [each]} for each in instances]}


def describe_template(cloud: Account, form: Mapping[str, str]) -> Json:
    name = form.get("LaunchTemplateName") or form["LaunchTemplateId"]
    return {"launchTemplateVersionSet": [{"launchTemplateData": template_data(name)}]}
