"""Holds what passed between the SDK and the emulator against Google's protocol buffers."""

import json
import re

from google.cloud import compute_v1 as compute
from google.cloud import container_v1 as gke
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message

LOCATION = r"/v1/projects/[^/]+/locations/[^/]+"
CLUSTER = LOCATION + r"/clusters/[^/:]+"
POOL = CLUSTER + r"/nodePools/[^/:]+"
ZONE = r"/compute/v1/projects/[^/]+/zones/[^/]+"
GROUP = ZONE + r"/instanceGroupManagers/[^/]+"

# Each route's request and reply.
ROUTES = {
    f"GET {LOCATION}/clusters": (gke.ListClustersRequest, gke.ListClustersResponse),
    f"GET {LOCATION}/operations/[^/]+": (gke.GetOperationRequest, gke.Operation),
    f"GET {LOCATION}/operations": (gke.ListOperationsRequest, gke.ListOperationsResponse),
    # Resource Manager's messages have this one field too.
    "POST /v1/projects/[^/]+:testIamPermissions": (
        compute.TestPermissionsRequest,
        compute.TestPermissionsResponse,
    ),
    f"GET {ZONE}/operations": (compute.ListZoneOperationsRequest, compute.OperationList),
    f"GET {CLUSTER}": (gke.GetClusterRequest, gke.Cluster),
    f"DELETE {CLUSTER}": (gke.DeleteClusterRequest, gke.Operation),
    f"GET {CLUSTER}/nodePools": (gke.ListNodePoolsRequest, gke.ListNodePoolsResponse),
    f"POST {CLUSTER}/nodePools": (gke.CreateNodePoolRequest, gke.Operation),
    f"GET {POOL}": (gke.GetNodePoolRequest, gke.NodePool),
    f"PUT {POOL}": (gke.UpdateNodePoolRequest, gke.Operation),
    f"DELETE {POOL}": (gke.DeleteNodePoolRequest, gke.Operation),
    f"POST {POOL}:setSize": (gke.SetNodePoolSizeRequest, gke.Operation),
    f"POST {POOL}:setAutoscaling": (gke.SetNodePoolAutoscalingRequest, gke.Operation),
    f"POST {POOL}:setManagement": (gke.SetNodePoolManagementRequest, gke.Operation),
    f"GET {ZONE}/operations/[^/]+": (compute.GetZoneOperationRequest, compute.Operation),
    f"GET {ZONE}/instanceGroupManagers": (
        compute.ListInstanceGroupManagersRequest,
        compute.InstanceGroupManagerList,
    ),
    f"GET {GROUP}": (compute.GetInstanceGroupManagerRequest, compute.InstanceGroupManager),
    f"POST {GROUP}/resize": (compute.ResizeInstanceGroupManagerRequest, compute.Operation),
    f"POST {GROUP}/deleteInstances": (
        compute.InstanceGroupManagersDeleteInstancesRequest,
        compute.Operation,
    ),
    f"POST {GROUP}/listManagedInstances": (
        compute.ListManagedInstancesInstanceGroupManagersRequest,
        compute.InstanceGroupManagersListManagedInstancesResponse,
    ),
}
# Compute Engine's model types these as strings, and lists their values apart.
STRING_ENUMS = {
    "current_action": compute.ManagedInstance.CurrentAction,
    "instance_status": compute.ManagedInstance.InstanceStatus,
    "list_managed_instances_results": compute.InstanceGroupManager.ListManagedInstancesResults,
}


def violations(exchanges):
    found = []
    for exchange in exchanges:
        if not exchange.fault:
            line = f"{exchange.request.method} {exchange.request.path}"
            found += [f"{line}: {problem}" for problem in _problems(line, exchange)]
    return found


def _problems(line, exchange):
    models = next((each for route, each in ROUTES.items() if re.fullmatch(route, line)), None)
    if not models:
        yield "no such route"
        return
    request, response = exchange.request, exchange.response
    query = {name: request.param(name) for name in request.query if name != "$alt"}
    yield from _misfits(request.json() | query, models[0])
    if response and response.status < 300:
        yield from _misfits(json.loads(response.body), models[1])


def _misfits(body, model):
    try:
        yield from _bad_enums(ParseDict(body, model.pb()()))
    except ParseError as error:
        yield str(error).partition("\n")[0]


def _bad_enums(message):
    """The parser takes any number for an enum."""
    for field, value in message.ListFields():
        for item in [value] if isinstance(value, Message | str | int | float) else value:
            if isinstance(item, Message):
                yield from _bad_enums(item)
            elif field.enum_type and item not in field.enum_type.values_by_number:
                yield f"{item} is not a {field.enum_type.name}"
            elif field.name in STRING_ENUMS and item not in STRING_ENUMS[field.name].__members__:
                yield f"{item} is not a {field.name}"
