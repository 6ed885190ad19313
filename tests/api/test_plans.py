"""A plan never writes, and takes just what its verb takes."""

import inspect
from typing import get_args, get_overloads, get_type_hints
from unittest import mock

import pytest

import nodepools
from nodepools import Autoscaling, BlockedError, Cluster, InvalidInputError, NodePool, Nodes, Plan


def test_a_verb_that_is_wrapped_on_the_handle_is_not_run(gke):
    blue = gke.add_pool("blue", size=1)
    for handle, verb in ((blue, "delete"), (blue, "scale_to_zero"), (blue.cluster, "delete")):
        with mock.patch.object(handle, verb, wraps=getattr(handle, verb)):
            assert isinstance(handle.plan(verb, timeout=3600), Plan)
    assert gke.writes() == []


def test_a_verb_that_is_wrapped_on_the_class_is_not_run(gke):
    blue = gke.add_pool("blue", size=1)
    with mock.patch.object(NodePool, "delete", wraps=blue.delete):
        assert blue.plan("delete", timeout=3600).steps
    assert gke.writes() == []


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["delete"], {"wait": "banana"}),
        (["delete"], {"on_event": 3}),
        (["drain"], {"progress": "yes"}),
        (["scale", 2], {"record": False, "wait": False}),
        (["scale_to_zero"], {"record": False, "wait": False}),
    ],
)
def test_a_plan_refuses_what_the_verb_refuses(gke, arguments, options):
    blue = gke.add_pool("blue", autoscaling=Autoscaling(1, 6))
    with pytest.raises(InvalidInputError) as refusal:
        getattr(blue, arguments[0])(*arguments[1:], **options)
    with pytest.raises(InvalidInputError) as planned:
        blue.plan(*arguments, **options)
    assert (planned.value.message, gke.writes()) == (refusal.value.message, [])


def test_a_waiver_that_matches_nothing_says_so(gke):
    blue = gke.add_pool("blue", size=1)
    gke.add_workload("web", min_available=1, kind="StatefulSet")
    gke.add_pool("green", size=1)

    def unused(holder):
        return [each.message for each in holder.findings if each.code == "unused-waiver"]

    slip = ["The waiver budget-never:defualt/web matches nothing."]
    assert unused(blue.plan("drain", allow={"budget-never:defualt/web"})) == slip
    with pytest.raises(BlockedError) as refusal:
        blue.drain(allow={"budget-never:defualt/web"})
    assert unused(refusal.value) == slip
    result = blue.drain(allow={"budget-never:default/web", "*:shop", "workload-unhealthy"})
    assert unused(result) == ["The waiver *:shop matches nothing."]


@pytest.mark.parametrize("options", [{"wait": "banana"}, {"on_event": 3}, {"progress": 1}])
def test_a_plan_by_selector_refuses_what_the_verb_refuses(gke, options):
    with pytest.raises(InvalidInputError, match="must be"):
        nodepools.open_nodes("pool=blue", kubeconfig=gke.kubeconfig).plan("drain", **options)


@pytest.mark.parametrize("handle", [NodePool, Cluster, Nodes])
def test_a_type_checker_is_told_just_the_arguments_of_each_verb(handle):
    told = {}
    for overload in get_overloads(handle.plan):
        hints = get_type_hints(overload)
        (keywords,) = get_args(hints.pop("options"))
        for verb in get_args(hints.pop("verb")):
            told[verb] = hints | get_type_hints(keywords)
    verbs = {name: get_type_hints(f) for name, f in vars(handle).items() if inspect.isfunction(f)}
    changing = {name: hints for name, hints in verbs.items() if "wait" in hints}

    def public(hints):
        return {name: hint for name, hint in hints.items() if name != "return" and name[0] != "_"}

    assert {v: public(h) for v, h in told.items()} == {v: public(h) for v, h in changing.items()}
