"""Holds what passed between the SDK and the emulator against the models in Microsoft's SDK.

That SDK has no model of an operation's status, nor of what Authorization and Compute say. Of
those replies, only the route is checked.
"""

import functools
import json
import re
import types
from enum import EnumType
from typing import Union, get_args, get_origin, get_type_hints

from azure.mgmt.containerservice import models

SUBSCRIPTION = r"/subscriptions/[^/]+"
GROUP = SUBSCRIPTION + r"/resourceGroups/[^/]+"
SERVICE = r"/providers/Microsoft\.ContainerService"
CLUSTER = GROUP + SERVICE + r"/managedClusters/[^/]+"
POOL = CLUSTER + r"/agentPools/[^/]+"

# Each route's request, its reply, and the statuses that the SDK takes for success.
ROUTES = {
    f"GET ({SUBSCRIPTION}|{GROUP}){SERVICE}/managedClusters": (
        None,
        [models.ManagedCluster],
        {200},
    ),
    f"GET {CLUSTER}": (None, models.ManagedCluster, {200}),
    f"DELETE {CLUSTER}": (None, None, {202, 204}),
    f"POST {CLUSTER}/listClusterUserCredential": (None, models.CredentialResults, {200}),
    f"GET {CLUSTER}/agentPools": (None, [models.AgentPool], {200}),
    f"GET {POOL}": (None, models.AgentPool, {200}),
    f"PUT {POOL}": (models.AgentPool, models.AgentPool, {200, 201}),
    f"DELETE {POOL}": (None, None, {202, 204}),
    f"GET {POOL}/machines": (None, [models.Machine], {200}),
    f"POST {POOL}/deleteMachines": (models.AgentPoolDeleteMachinesParameter, None, {202}),
    f"GET {SUBSCRIPTION}{SERVICE}/locations/[^/]+/operations/[^/]+": (None, None, {200}),
    f"GET ({SUBSCRIPTION}|{GROUP}|{CLUSTER})/providers/Microsoft.Authorization/locks": (
        (None, None, {200})
    ),
    f"GET ({CLUSTER}|{POOL})/operations/latest": (None, None, {200}),
    f"GET ({CLUSTER}|{POOL})/providers/Microsoft.Authorization/(permissions|denyAssignments)": (
        (None, None, {200})
    ),
    f"GET {GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets(/[^/]+/virtualMachines)?": (
        (None, None, {200})
    ),
    f"GET {GROUP}/providers/Microsoft.Compute/(disks|snapshots)": (None, None, {200}),
    f"GET {GROUP}/providers/Microsoft.Storage/storageAccounts(/.+/(shares|containers))?": (
        (None, None, {200})
    ),
}
JSON_TYPES = {float: (int, float), bytes: (str,)}
# Real replies have these too. The first is echoed as it was sent, and the rest are of previews.
UNLISTED = {"windows", "Machines", "ManagedSystem", "reply.properties.kubernetes"}


def violations(exchanges):
    found = []
    for exchange in exchanges:
        if not exchange.fault:
            line = f"{exchange.request.method} {exchange.request.path}"
            found += [f"{line}: {problem}" for problem in _problems(line, exchange)]
    return found


def _problems(line, exchange):
    route = next((each for path, each in ROUTES.items() if re.fullmatch(path, line, re.I)), None)
    if not route:
        yield "no such route"
        return
    (asks, answers, statuses), request, response = route, exchange.request, exchange.response
    if not request.param("api-version"):
        yield "no api-version"
    if asks:
        yield from _misfits("request", json.dumps(request.json()), asks)
    if response.status >= 400:
        body = json.loads(response.body)
        if not {"code", "message"} <= body.get("error", body).keys():
            yield "an error without a code and a message"
    elif response.status not in statuses:
        yield f"status {response.status}"
    elif isinstance(answers, list):
        for item in json.loads(response.body)["value"]:
            yield from _misfits("reply", json.dumps(item), answers[0])
    elif answers:
        yield from _misfits("reply", response.body, answers)


@functools.lru_cache(256)
def _misfits(side, body, model):
    return list(_check(side, json.loads(body), model))


def _check(path, value, hint):
    container, inner = get_origin(hint), get_args(hint)
    if container in (Union, types.UnionType):
        # Enums are open to any string, but we should use only the listed ones.
        enums = [each for each in inner if isinstance(each, EnumType)]
        yield from _check(path, value, (enums or inner)[0])
    elif isinstance(hint, EnumType):
        if value not in [*UNLISTED, *(each.value for each in hint)]:
            yield f"{path}: {value!r} is not a {hint.__name__}"
    elif container and isinstance(value, container):
        for item in value.values() if container is dict else value:
            yield from _check(path, item, inner[-1])
    elif hasattr(hint, "as_dict") and isinstance(value, dict):
        yield from _check_fields(path, value, hint)
    elif type(value) not in JSON_TYPES.get(hint, (hint,)):
        yield f"{path}: {value!r} is not a {hint.__name__}"


def _check_fields(path, block, model):
    for key, value in block.items():
        if f"{path}.{key}" in UNLISTED:
            continue
        if key not in _fields(model):
            yield f"{path}.{key} is not in {model.__name__}"
            continue
        hint, visibility = _fields(model)[key]
        if path.startswith("request") and visibility == ["read"]:
            yield f"{path}.{key} is read-only"
        yield from _check(f"{path}.{key}", value, hint)


@functools.cache
def _fields(model):
    model()  # A model works out its fields when it is first used.
    hints = get_type_hints(model, localns={"_models": models})
    fields = model._attr_to_rest_field.items()
    return {field._rest_name: (hints[name], field._visibility) for name, field in fields}
