"""The bundle on CloudFormation's events: a new process for each invocation, with nothing else."""

import json
import math
import re
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import aws_cdk as cdk
import pytest
import yaml

from nodepools import Autoscaling, DrainPolicy
from nodepools.testing._http import Response, Server
from tests.inside import exchanges, inside

BOUNDS = Autoscaling(1, 5)
STACK = "arn:aws:cloudformation:eu-west-1:123456789012:stack/Shop/1"
CLEANUP = "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"
RUNTIME = """
import json, pkgutil, sys
sys.path.insert(0, sys.argv[1])
try:
    reply = pkgutil.resolve_name(sys.argv[2])(json.load(sys.stdin), None)
except Exception as error:
    reply = {"errorMessage": f"{type(error).__name__}: {error}"}
print(json.dumps(reply))
"""


class Failed(Exception):
    pass


class CloudFormation:
    """Answers for one stack, and calls the functions as the Provider framework does."""

    def __init__(self, box, bundled, cache):
        self.status = "DELETE_IN_PROGRESS"
        self.declared = {"Workers"}
        self.listed = {}
        self.dump = json.dumps
        self.actions = []
        self.steps = 0
        self._box, self._bundled, self._cache = box, bundled, cache
        self._server = Server(self._answer)

    def close(self):
        self._server.close()

    def event(self, request_type, pool, synthesis=None):
        arn = pool.describe().raw["nodegroupArn"]
        physical_id = "/".join(arn.split("/")[1:3])
        self.listed = {"Workers": physical_id}
        known = {"Fn::GetAtt": arn, "Ref": physical_id}
        written = (synthesis or self._bundled).only("Custom::NodegroupDrain")["Properties"]
        properties = {
            name: value if isinstance(value, str) else known[next(iter(value))]
            for name, value in written.items()
            if name != "ServiceToken"
        }
        event = {"RequestType": request_type, "StackId": STACK, "LogicalResourceId": "Drain1"}
        event["ResourceProperties"] = properties
        return event if request_type == "Create" else event | {"PhysicalResourceId": arn}

    def begin(self, event):
        return event | self._invoke("on_event", event)

    def step(self, event):
        self.steps += 1
        return self._invoke("is_complete", event)["IsComplete"]

    def finish(self, event):
        assert any(self.step(event) for _ in range(30))
        return event

    def send(self, event):
        return self.finish(self.begin(event))

    def _invoke(self, function, event):
        handler = self._bundled.functions()[function]["Handler"]
        python = [sys.executable, "-I", "-S", "-X", f"pycache_prefix={self._cache}"]
        keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        run = subprocess.run(
            [*python, "-c", RUNTIME, self._bundled.bundle(), handler],
            input=json.dumps(event),
            env={
                **dict.fromkeys(keys, "dummy"),
                "AWS_REGION": "eu-west-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ENDPOINT_URL": self._server.url,
                "HOME": str(self._cache),
                "NODEPOOLS_SANDBOX": self._box.endpoint,
            },
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        print(run.stdout)
        reply = json.loads(run.stdout.splitlines()[-1])
        if "errorMessage" in reply:
            raise Failed(reply["errorMessage"])
        return reply

    def _answer(self, request):
        form = dict(parse_qsl(request.body.decode()))
        assert form["StackName"] == STACK
        self.actions.append(action := form["Action"])
        if action == "DescribeStacks":
            result = f"<Stacks><member><StackStatus>{self.status}</StackStatus></member></Stacks>"
        elif action == "GetTemplate":
            template = {"Resources": {name: {} for name in ("Cluster", *self.declared)}}
            result = f"<TemplateBody>{escape(self.dump(template))}</TemplateBody>"
        elif "NextToken" not in form:
            result = "<StackResourceSummaries/><NextToken>2</NextToken>"
        else:
            members = "".join(
                f"<member><LogicalResourceId>{logical}</LogicalResourceId>"
                f"<PhysicalResourceId>{physical}</PhysicalResourceId>"
                "<ResourceType>AWS::EKS::Nodegroup</ResourceType></member>"
                for logical, physical in self.listed.items()
            )
            result = f"<StackResourceSummaries>{members}</StackResourceSummaries>"
        body = f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
        return Response(200, body.encode())


@pytest.fixture
def box(nodepools_sandbox):
    return nodepools_sandbox("eks")


@pytest.fixture
def blue(box):
    pool = box.add_pool("blue", size=1, autoscaling=BOUNDS)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green", size=1)
    return pool


@pytest.fixture
def stack(box, bundled, tmp_path_factory):
    with closing(CloudFormation(box, bundled, tmp_path_factory.getbasetemp() / "pyc")) as stack:
        yield stack


def untouched(box):
    return not box.writes() and not box.cordoned()


def pods_on(pool):
    return [move.pod for move in pool.plan("drain").moves]


def iam_actions(box):
    routes = {
        r"GET /clusters/[^/]+": "eks:DescribeCluster",
        r"GET /clusters/[^/]+/node-groups": "eks:ListNodegroups",
        r"GET /clusters/[^/]+/node-groups/[^/]+": "eks:DescribeNodegroup",
        r"GET /clusters/[^/]+/updates": "eks:ListUpdates",
        r"GET /clusters/[^/]+/updates/[^/]+": "eks:DescribeUpdate",
        r"POST /clusters/[^/]+/node-groups/[^/]+/update-config": "eks:UpdateNodegroupConfig",
        r"POST /tags/.+": "eks:TagResource",
    }
    for request in (exchange.request for exchange in exchanges(box)):
        line = f"{request.method} {request.path}"
        if line != "POST /":
            yield next((name for path, name in routes.items() if re.fullmatch(path, line)), line)
        elif (action := dict(parse_qsl(request.body.decode()))["Action"]) != "GetCallerIdentity":
            yield f"autoscaling:{action}"


def test_a_drain_spans_invocations_and_keeps_to_its_rights(box, blue, stack, bundled):
    event = stack.event("Delete", blue)
    stack.status, stack.declared = CLEANUP, set()

    stack.send(event)

    used = {*iam_actions(box), *(f"cloudformation:{action}" for action in stack.actions)}
    granted = set(re.findall(r"\w+:[A-Z]\w+", str([s["Action"] for s in bundled.statements()])))
    assert used <= granted
    assert granted - used <= {"eks:DescribeUpdate"}  # Asked only if there is time to.
    assert stack.steps > 2
    assert pods_on(blue) == []
    assert box.cordoned() == box.machines("blue")
    assert box.fewest_ready("web") == 2
    after = blue.describe()
    assert after.parked.autoscaling == BOUNDS
    assert after.raw["scalingConfig"]["maxSize"] == 1


def test_create_and_update_change_nothing_and_only_a_new_group_changes_the_id(
    box, blue, stack, guarded
):
    created = stack.send(stack.event("Create", blue))
    before = {"PhysicalResourceId": created["PhysicalResourceId"]}
    retuned = stack.send(stack.event("Update", blue, guarded(timeout=60)) | before)
    replaced = stack.send(stack.event("Update", box.open_pool("green")) | before)

    assert retuned["PhysicalResourceId"] == created["PhysicalResourceId"]
    assert replaced["PhysicalResourceId"] != created["PhysicalResourceId"]
    assert untouched(box)


def test_create_fails_if_the_cluster_is_out_of_reach(box, blue, stack, guarded):
    event = stack.event("Create", blue, guarded(timeout=1))
    box.stop_api_server()
    with pytest.raises(Failed, match=r"(?s)could not reach .*vpc.*No answer"):
        stack.begin(event)


def test_create_waits_for_new_rights_to_work(box, blue, stack):
    event = stack.event("Create", blue)
    box.inject("denied")
    assert stack.begin(event)["PhysicalResourceId"].startswith("arn:")
    assert "denied" in [exchange.fault for exchange in exchanges(box)]


@pytest.mark.parametrize(
    ("status", "name", "dump"),
    [
        (CLEANUP, "Workers", json.dumps),
        (CLEANUP, "Workers", yaml.dump),
        (CLEANUP, "RenamedByARefactor", json.dumps),
        ("UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS", "Workers", json.dumps),
    ],
)
def test_removing_only_the_construct_leaves_the_group_alone(box, blue, stack, status, name, dump):
    event = stack.event("Delete", blue)
    stack.status, stack.dump = status, dump
    stack.declared, stack.listed = {name}, {name: stack.listed["Workers"]}
    stack.send(event)
    assert untouched(box)


def retain(attribute, policy=cdk.CfnDeletionPolicy.RETAIN):
    return {"then": lambda group: setattr(group.cfn_options, attribute, policy)}


@pytest.mark.parametrize(
    ("fate", "options", "drains"),
    [
        ("destroyed", {}, True),
        ("destroyed", {"on_destroy": False}, False),
        ("destroyed", retain("deletion_policy"), False),
        ("never-created", {"on_destroy": False}, False),
        ("removed", {"on_destroy": False}, True),
        ("removed", retain("update_replace_policy"), True),
        (
            "removed",
            retain("deletion_policy", cdk.CfnDeletionPolicy.RETAIN_EXCEPT_ON_CREATE),
            False,
        ),
        ("replaced", retain("deletion_policy"), True),
        ("replaced", retain("update_replace_policy"), False),
    ],
)
def test_it_drains_only_a_group_that_will_go(box, stack, guarded, fate, options, drains):
    event = stack.event("Delete", box.add_pool("blue", size=1), guarded(**options))
    statuses = {"destroyed": "DELETE_IN_PROGRESS", "never-created": "ROLLBACK_IN_PROGRESS"}
    stack.status = statuses.get(fate, CLEANUP)
    if fate == "removed":
        stack.declared = set()
    if fate == "replaced":
        stack.listed = {"Workers": "sandbox/green"}
    stack.step(stack.begin(event))
    assert box.cordoned() == (box.machines("blue") if drains else [])


def test_a_blocker_fails_the_delete_with_the_way_through(box, stack):
    blue = box.add_pool("blue", size=1, autoscaling=BOUNDS)
    for number in range(20):
        box.add_workload(f"web-{number}", max_unavailable=0, cpu="10m")
    with pytest.raises(Failed, match="--retain-resources Drain1") as failure:
        stack.send(stack.event("Delete", blue))
    assert "[budget-never]" in str(failure.value)
    assert "The log has the rest" in str(failure.value)
    assert len(json.dumps(str(failure.value))) < 3500
    assert untouched(box)


def test_consent_and_policy_reach_the_function(box, stack, guarded):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2, max_unavailable=0)
    box.add_pool("green", size=1)
    policy = DrainPolicy(
        max_unavailable="100%", grace_period=timedelta(seconds=5), load_balancer_delay="0s"
    )
    synthesis = guarded(allow=iter(["budget-never:default"]), policy=policy)
    stack.send(stack.event("Delete", blue, synthesis))
    assert pods_on(blue) == []
    assert box.fewest_ready("web") == 0


def test_a_timeout_says_what_remains_and_how_to_undo(box, blue, stack, guarded):
    with pytest.raises(Failed, match="Timed out") as failure:
        stack.send(stack.event("Delete", blue, guarded(timeout=0.1)))
    assert "Waiting for" in str(failure.value)
    assert f"nodepools restore {blue.id}" in str(failure.value)

    blue.restore()
    assert blue.describe().autoscaling == BOUNDS
    assert box.cordoned() == []


@pytest.mark.parametrize("fault", ["throttle", "reset"])
def test_a_setback_is_tried_again(box, stack, fault):
    event = stack.begin(stack.event("Delete", box.add_pool("blue", size=1)))
    box.inject(fault, times=math.inf)
    assert not stack.step(event)
    box.heal()
    stack.finish(event)
    assert box.cordoned() == box.machines("blue")


def test_a_denial_is_not_taken_for_absence(box, blue, stack):
    event = stack.event("Delete", blue)
    box.inject("denied", times=math.inf)
    with pytest.raises(Failed, match="not authorized"):
        stack.send(event)


def test_a_group_that_is_being_deleted_needs_no_drain(box, blue, stack):
    event = stack.event("Delete", blue)
    inside(box).emulator.pace = 1
    blue.delete(drain=False, wait=False)
    stack.send(event)
    assert stack.steps == 1
    assert "blue" in box.pools()


@pytest.mark.parametrize("loss", ["pool", "cluster", "recreated"])
def test_a_group_that_is_gone_needs_no_drain(box, blue, stack, loss):
    event = stack.event("Delete", blue)
    box.remove_cluster() if loss == "cluster" else box.remove_pool("blue")
    if loss == "recreated":
        box.add_pool("blue", size=1)
    stack.send(event)
    assert stack.steps == 1
    assert not box.writes()
