"""Quantities, selectors and pod specs mean here what they mean to Kubernetes."""

import math
import subprocess
import sys
from fractions import Fraction
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodepools import InvalidInputError, open_nodes
from nodepools._kube.needs import Needs
from nodepools._kube.nodes import NodeTaint
from nodepools._kube.quantities import duration, share_of, thousandths
from nodepools._kube.selectors import matches, parse_selector
from nodepools.testing._kubernetes.manifests import NodeSpec

UNITS = (
    {"": 1, "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
    | {"k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15, "E": 10**18}
    | {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
    | {"e3": 1000, "E-2": Fraction(1, 100), "e+0": 1}
)
NUMBERS = st.from_regex(r"\+?([0-9]{1,6}\.?[0-9]{0,4}|\.[0-9]{1,4})", fullmatch=True)


@given(NUMBERS, st.sampled_from(sorted(UNITS)))
def test_a_quantity_is_exact_and_rounds_up(number, unit):
    assert thousandths(number + unit) == math.ceil(Fraction(number) * UNITS[unit] * 1000)


@pytest.mark.parametrize("text", ["", "Gi", "1 Gi", "1GB", "1K", "1.2.3", "one"])
def test_what_is_no_quantity_is_not_read_as_one(text):
    with pytest.raises(ValueError, match="not a quantity"):
        thousandths(text)


@given(st.integers(0, 100), st.integers(0, 5000))
def test_a_share_rounds_as_asked(percent, total):
    exact = Fraction(percent * total, 100)
    assert share_of(f"{percent}%", total, round_up=True) == math.ceil(exact)
    assert share_of(f"{percent}%", total, round_up=False) == math.floor(exact)


def test_durations_are_those_of_go():
    texts = ["1h30m", "1.5h", "90s", "250ms", "1d", "90", ""]
    assert list(map(duration, texts)) == [5400, 5400, 90, 0.25, None, None, None]


def test_requests_add_up_as_for_the_scheduler():
    def asking(cpu, **fields):
        return {"resources": {"requests": {"cpu": cpu}}, **fields}

    def cpu(**spec):
        return dict(Needs.parse({"containers": [asking("1"), asking("2")], **spec}).requests)["cpu"]

    sidecar = asking("1", restartPolicy="Always")
    assert cpu() == 3000
    assert cpu(initContainers=[asking("2"), asking("5")]) == 5000
    assert cpu(initContainers=[sidecar]) == 4000
    assert cpu(initContainers=[sidecar, asking("5")]) == 6000
    assert cpu(initContainers=[asking("5"), sidecar]) == 5000
    assert cpu(overhead={"cpu": "250m"}) == 3250
    assert cpu(resources={"requests": {"cpu": "8"}}) == 8000


KEYS = st.sampled_from(["pool", "example.com/size", "Tier_1"])
VALUES = st.sampled_from(["a", "B.2", "7", "10"])
SPACE = st.sampled_from(["", " ", "\t "])


@st.composite
def selectors(draw):
    def clause():
        key, value, other = draw(KEYS), draw(VALUES), draw(VALUES)
        forms = [
            [key],
            ["!", key],
            [key, draw(st.sampled_from(["=", "==", "!="])), draw(st.sampled_from([value, ""]))],
            [key, draw(st.sampled_from("<>")), "8"],
            [key, draw(st.sampled_from([" in", " notin"])), "(", value, ",", other, ")"],
        ]
        return "".join(draw(SPACE) + word for word in draw(st.sampled_from(forms))) + draw(SPACE)

    return ",".join(clause() for _ in range(draw(st.integers(1, 3))))


def test_a_selector_picks_the_nodes_that_the_api_server_picks(real_kube):
    values = [None, "", "a", "B.2", "7", "10"]
    for index in range(18):
        picks = (values[index % 6], values[index // 3], values[index * 5 % 6])
        labels = zip(["pool", "example.com/size", "Tier_1"], picks, strict=True)
        real_kube.put_node(NodeSpec(f"n{index}", labels={k: v for k, v in labels if v is not None}))
    nodes = {node["metadata"]["name"]: node["metadata"]["labels"] for node in real_kube.nodes()}

    @settings(max_examples=150, deadline=None)
    @given(selectors())
    def agree(text):
        theirs = real_kube.request("GET", f"/api/v1/nodes?labelSelector={quote(text)}")["items"]
        ours = {name for name, labels in nodes.items() if matches(parse_selector(text), labels)}
        assert ours == {node["metadata"]["name"] for node in theirs}

    agree()


@given(st.text("ab=!,() <>1/in", max_size=12) | st.text(max_size=8))
def test_any_text_is_a_selector_with_a_requirement_or_a_clear_error(text):
    try:
        assert parse_selector(text)
    except InvalidInputError as error:
        assert "selector" in error.message  # noqa: PT017


@pytest.mark.parametrize("text", ["", " ", ",", "pool=blue,", "pool: blue", "pool=a b", None, {}])
def test_a_selector_that_could_mean_everything_or_nothing_is_refused(text):
    with pytest.raises(InvalidInputError):
        open_nodes(text)


def test_importing_the_drain_loads_no_heavy_library():
    script = "import sys, nodepools._drain; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "nodepools._drain" in loaded
    assert not {"kubernetes", "urllib3", "yaml", "rich"} & set(loaded)


@pytest.mark.parametrize(
    ("operator", "taint", "tolerated"),
    [("Gt", "950", True), ("Gt", "900", False), ("Lt", "80", True), ("Lt", "high", False)],
)
def test_a_toleration_can_compare_numbers(operator, taint, tolerated):
    toleration = {"key": "sla", "operator": operator, "value": "900"}
    needs = Needs.parse({"containers": [], "tolerations": [toleration]})
    assert needs.tolerates(NodeTaint("sla", taint, "NoSchedule")) is tolerated
