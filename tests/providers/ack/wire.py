"""Checks the sandbox's ACK traffic against the models in Alibaba Cloud's SDK."""

import inspect
import json
import re
import typing
from functools import cache

from alibabacloud_cs20151215 import models
from alibabacloud_cs20151215.client import Client

SCALARS = {str: (str,), int: (int,), float: (int, float), bool: (bool,)}

# The models have no enums, only lists in their comments. These are those lists, by field, with
# the pool states that Alibaba's own clients wait for besides.
POOL_STATES = {"active", "scaling", "removing", "deleting", "updating"}
ENUMS = {
    "status.state": POOL_STATES | {"initial", "removing_nodes", "failed", "delete_failed"},
    "nodepool_info.type": {"ess", "edge", "lingjun", "hybrid"},
    "instance_charge_type": {"PrePaid", "PostPaid"},
    "scaling_policy": {"release", "recycle"},
    "spot_strategy": {"NoSpot", "SpotWithPriceLimit", "SpotAsPriceGo"},
    "multi_az_policy": {"PRIORITY", "COST_OPTIMIZED", "BALANCE"},
    "effect": {"NoSchedule", "NoExecute", "PreferNoSchedule"},
    "node_status": {"Ready", "NotReady", "Unknown", "Offline"},
    "instance_status": {"Pending", "Running", "Starting", "Stopping", "Stopped"},
    "DescribeTaskInfo reply.state": {"running", "fail", "success"},
}


def violations(exchanges):
    """Return each way in which a request, or a successful reply, departs from the models."""
    found = []
    for exchange in exchanges:
        if exchange.fault:
            continue
        action = exchange.request.headers["x-acs-action"]
        if action not in operations():
            found.append(f"{action} is not an action")
            continue
        found += request_violations(action, exchange.request)
        if exchange.response and exchange.response.status < 300:
            model = getattr(models, f"{action}ResponseBody")
            found += mismatches(json.loads(exchange.response.body), model, f"{action} reply")
    return found


def request_violations(action, request):
    method, path, parameters = operations()[action]
    if request.method != method or not re.fullmatch(path, request.path):
        yield f"{action} is not {request.method} {request.path}"
    model = getattr(models, f"{action}Request", None)
    fields = wire_fields(model) if model else {}
    for name, (text, *_) in request.query.items():
        if name in parameters:
            yield from mismatches(parsed(text, fields[name]), fields[name], f"{action} ?{name}")
        else:
            yield f"{action} ?{name} is unknown"
    if request.body:
        body_fields = {name: kind for name, kind in fields.items() if name not in parameters}
        yield from field_mismatches(request.json(), body_fields, f"{action} request")


def parsed(text, kind):
    try:
        return text if kind is str else json.loads(text.lower() if kind is bool else text)
    except ValueError:
        return text


def mismatches(value, kind, where):
    if kind in SCALARS:
        allowed = next((v for field, v in ENUMS.items() if f".{where}".endswith(f".{field}")), None)
        if type(value) not in SCALARS[kind]:
            yield f"{where} is {value!r}, not {kind.__name__}"
        elif allowed and value not in allowed:
            yield f"{where} cannot be {value!r}"
    elif not isinstance(value, container := typing.get_origin(kind) or dict):
        yield f"{where} is {value!r}, not {container.__name__}"
    elif container is list:
        for item in value:
            yield from mismatches(item, typing.get_args(kind)[0], where)
    elif hasattr(kind, "to_map"):
        yield from field_mismatches(value, wire_fields(kind), where)


def field_mismatches(body, fields, where):
    for name, value in body.items():
        if name in fields:
            yield from mismatches(value, fields[name], f"{where}.{name}")
        else:
            yield f"{where}.{name} is unknown"


@cache
def wire_fields(model):
    """Return a model's types by the names that its `to_map` puts on the wire."""
    types = typing.get_type_hints(model.__init__)
    pattern = r"if self\.(\w+) is not None:.*?result\['(\w+)'\]"
    names = re.findall(pattern, inspect.getsource(model.to_map), re.DOTALL)
    return {wire: types[attribute] for attribute, wire in names}


@cache
def operations():
    """Return each action's method, path pattern and query parameters, from the SDK's client."""
    found = {}
    for source in inspect.getsource(inspect.getmodule(Client)).split("\n    def "):
        source = source.partition("async def ")[0]
        params = dict(re.findall(r"\b(action|pathname|method) ?= ?f?'([^']*)'", source))
        if len(params) == 3:
            path = re.sub(r"\{[^}]*\}", "[^/]+", params["pathname"])
            query = set(re.findall(r"query\['(\w+)'\]", source))
            found[params["action"]] = params["method"], path, query
    return found
