"""Holds what passed between the SDK and the emulator against botocore's service models."""

import functools
import json
import re
from datetime import datetime
from urllib.parse import parse_qsl
from xml.etree import ElementTree

from botocore.loaders import Loader
from botocore.model import ServiceModel

# Any operation may answer with these, and so no model lists them.
COMMON_ERRORS = {
    "AccessDenied",
    "AccessDeniedException",
    "ExpiredToken",
    "ExpiredTokenException",
    "ServiceUnavailable",
    "ServiceUnavailableException",
    "Throttling",
    "TooManyRequestsException",
    "ValidationError",
}
JSON_TYPES = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "integer": int,
    "boolean": bool,
    "timestamp": int | float,
}


def violations(exchanges):
    """Return each way in which a request or a reply departs from its model."""
    found = []
    for exchange in exchanges:
        request, reply = exchange.request, exchange.response
        if service_of(request) == "ec2":  # Its dialect is left to the SDK's own parser.
            problems = [] if operation_of(request) else ["no such operation"]
        elif operation := operation_of(request):
            problems = list(request_problems(operation, request))
            if reply and exchange.fault != "proxy-page":
                problems += reply_problems(operation, reply)
        else:
            problems = ["no such operation"]
        found += [f"{request.method} {request.path}: {problem}" for problem in problems]
    return found


def sweeping(exchanges):
    """Return the requests that Auto Scaling would take for all groups, or for all processes."""
    needed = {
        "DescribeAutoScalingGroups": {"AutoScalingGroupNames.member.1", "Filters.member.1.Name"},
        "SuspendProcesses": {"ScalingProcesses.member.1"},
        "ResumeProcesses": {"ScalingProcesses.member.1"},
    }
    forms = (dict(parse_qsl(each.request.body.decode())) for each in exchanges)
    return [f for f in forms if f.get("Action") in needed and not needed[f["Action"]] & {*f}]


def action_of(request):
    """Return the IAM action that a request needs."""
    return f"{service_of(request)}:{operation_of(request).name}"


def service_of(request):
    return re.search(r"/(\w+)/aws4_request", request.headers["Authorization"])[1]


def operation_of(request):
    action = dict(parse_qsl(request.body.decode())).get("Action")
    for route, operation in routes(service_of(request)):
        is_query = operation.metadata["protocol"] != "rest-json"
        if route.fullmatch(f"{request.method} {request.path}") and (
            not is_query or operation.name == action
        ):
            return operation
    return None


@functools.cache
def routes(service):
    model = ServiceModel(Loader().load_service_model(service, "service-2"))
    operations = [model.operation_model(name) for name in model.operation_names]
    templates = ["{method} {requestUri}".format(**each.http) for each in operations]
    patterns = [re.compile(re.sub(r"{\w+}", "[^/]+", each)) for each in templates]
    return list(zip(patterns, operations, strict=True))


def request_problems(operation, request):
    shape = operation.input_shape
    if operation.metadata["protocol"] == "query":
        form = ElementTree.Element("form")
        for key, text in parse_qsl(request.body.decode(), keep_blank_values=True):
            if key not in ("Action", "Version"):
                field = form
                for name in key.replace(".member.", ".member-").split("."):
                    child = field.find(name)
                    field = ElementTree.SubElement(field, name) if child is None else child
                field.text = text
        yield from problems(shape, from_xml(shape, form), "request")
        return
    places = {name: member.serialization.get("location") for name, member in shape.members.items()}
    yield from (f"no query {key}" for key in request.query if places.get(key) != "querystring")
    outside = {name for name, place in places.items() if place == "uri" or name in request.query}
    yield from problems(shape, request.json(), "request", outside)


def reply_problems(operation, reply):
    is_query = operation.metadata["protocol"] == "query"
    body = ElementTree.fromstring(reply.body) if is_query else json.loads(reply.body)
    if reply.status == 200:
        if not (shape := operation.output_shape):
            return []
        result = from_xml(shape, body.find(f"{operation.name}Result")) if is_query else body
        return list(problems(shape, result, "reply"))
    code = body.findtext("Error/Code") if is_query else reply.headers["x-amzn-ErrorType"]
    modelled = {
        (each.error_code, each.metadata["error"]["httpStatusCode"])
        for each in operation.error_shapes
    }
    known = code in COMMON_ERRORS or (code, reply.status) in modelled
    return [] if known else [f"no error {code} with status {reply.status}"]


def from_xml(shape, element):
    match shape and shape.type_name:
        case "structure":
            return {child.tag: from_xml(shape.members.get(child.tag), child) for child in element}
        case "list":
            return [from_xml(shape.member, child) for child in element]
        case "integer" | "boolean":
            return json.loads(element.text)
        case "timestamp":
            return datetime.fromisoformat(element.text).timestamp()
        case _:
            return element.text or ""


def problems(shape, value, path, elsewhere=()):
    if value is None:
        return
    if not isinstance(value, JSON_TYPES[shape.type_name]):
        yield f"{path} is not of type {shape.type_name}"
    elif shape.type_name == "structure":
        lacking = set(shape.required_members) - {*value, *elsewhere}
        yield from (f"{path} lacks {name}" for name in sorted(lacking))
        for name, item in value.items():
            if name in shape.members:
                yield from problems(shape.members[name], item, f"{path}.{name}")
            else:
                yield f"{path} has no field {name}"
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from problems(shape.key, key, f"a key of {path}")
            yield from problems(shape.value, item, f"{path}.{key}")
    elif shape.type_name == "list":
        for item in value:
            yield from problems(shape.member, item, f"{path}[]")
    else:
        yield from scalar_problems(shape, value, path)


def scalar_problems(shape, value, path):
    limits = shape.metadata
    measure = len(value) if isinstance(value, str) else value
    if not limits.get("min", measure) <= measure <= limits.get("max", measure):
        yield f"{path} is out of range"
    if value not in limits.get("enum", [value]):
        yield f"{path} cannot be {value}"
