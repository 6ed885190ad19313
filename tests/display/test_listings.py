"""A table is a list that can be sliced, indexed by name and made a DataFrame, and stays short."""

import pickle
import sys
from dataclasses import replace
from datetime import timedelta

import pytest
from rich.console import Console

import nodepools
from nodepools import Finding, Listing, NodeInfo, NodeState, Outlook, Usage, WorkloadInfo
from nodepools._display import text


def workload(name, namespace="shop", kind="Deployment", **fields):
    counts = {"replicas_here": 2, "replicas": 4, "ready": 4, "pools": ("blue",)}
    given = {"id": f"{kind.lower()}/{namespace}/{name}", "outlook": Outlook.MOVES} | counts | fields
    return WorkloadInfo(kind=kind, namespace=namespace, name=name, **given)


def node(name, state=NodeState.READY, cpu=1):
    return NodeInfo(name=name, id=f"i-{name}", pool="blue", state=state, cpu=Usage(cpu, 4))


@pytest.fixture
def tables(nodepools_sandbox):
    box = nodepools_sandbox("eks", clock="virtual")
    blue = box.add_pool("blue", autoscaling=nodepools.Autoscaling(1, 5), tags={"env": "dev"})
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_workload("debug", kind="Pod")
    box.add_pool("green", size=2, labels={"b": "2", "a": "1"}).scale_to_zero()
    cluster = blue.cluster
    return {
        "handles": cluster.pools(),
        "pools": cluster.describe_pools(),
        "clusters": nodepools.clusters(box.cluster_id.rpartition("/")[0]),
        "nodes": blue.list_nodes(),
        "workloads": blue.list_workloads(),
    }


def test_slices_and_copies_stay_tables(tables):
    for rows in tables.values():
        assert isinstance(rows, list)
        assert rows[::-1] == list(reversed(rows))
        assert "<table" in rows[:1]._repr_html_()
        assert "<table" not in rows[:0]._repr_html_()
        copy = pickle.loads(pickle.dumps(rows))
        assert (copy, str(copy)) == (rows, str(rows))
    assert str(tables["nodes"][:0]) == "0 nodes"
    assert str(tables["handles"][:0]) == "[]"
    assert str(tables["pools"]).startswith("2 pools")


def test_frames_are_flat_and_keep_their_columns_when_empty(tables):
    for rows in tables.values():
        frame, empty = rows.to_pandas(), rows[:0].to_pandas()
        assert (len(frame), len(empty)) == (len(rows), 0)
        assert frame.dtypes.to_dict() == empty.dtypes.to_dict()
        assert "object" not in set(map(str, frame.dtypes))
    pools = tables["handles"].to_pandas().set_index("name")
    assert pools.equals(tables["pools"].to_pandas().set_index("name"))
    assert pools["autoscaling_max"]["blue"] == 5
    assert pools["parked_size"].dropna().to_dict() == {"green": 2}
    assert (pools["labels"]["green"], pools["tags"]["blue"]) == ("a=1,b=2", "env=dev")
    nodes = tables["nodes"].to_pandas()
    assert nodes["cpu_requested"].sum() == pytest.approx(0.4)
    assert nodes["cpu_share"].max() == pytest.approx(0.05)
    assert nodes["age"].max() < timedelta(days=1)
    assert tables["workloads"].to_pandas()["blockers"].str.contains("no-controller").sum() == 1


def test_pandas_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(nodepools.MissingExtraError, match=r"nodepools\[pandas\]"):
        Listing([node("a")]).to_pandas()


def test_a_name_picks_a_row(tables):
    assert tables["handles"]["green"] is tables["handles"][1]
    assert tables["pools"][" sandbox/green "].name == "green"
    assert tables["clusters"]["sandbox"] is tables["clusters"][0]
    last = tables["nodes"][-1]
    short = last.name.partition(".")[0]
    for name in (last.name, f"node/{last.name}", short, last.id, last.provider_id):
        assert tables["nodes"][name] is last
    assert "blue" in tables["handles"]
    assert "red" not in tables["handles"]


def test_a_name_that_fits_no_row_or_several_is_an_error():
    rows = Listing([workload("web"), workload("web", "blog"), workload("web", "blog", "Job")])
    assert [rows[name] for name in ("shop/web", "deployment/blog/web", "Job/web")] == rows
    with pytest.raises(nodepools.InvalidInputError, match="deployment/blog/web, job/blog/web"):
        rows["blog/web"]
    for name, hint in (("Web", "Did you mean web"), ("db", "It has web"), ("", "It has web")):
        with pytest.raises(KeyError, match=hint):
            rows[name]


def test_a_long_table_of_workloads_counts_the_rest():
    def blocked(name):
        finding = Finding("local-data", f"{name} has data.", blocking=True)
        return workload(name, outlook=Outlook.BLOCKED, blockers=(finding,))

    rows = Listing([blocked(f"db{n}") for n in range(40)] + [workload(f"w{n}") for n in range(960)])
    lines = str(rows).splitlines()
    assert len(lines) < 45
    assert lines[0] == "1000 workloads with 2000 pods  blue"
    assert "970 more workloads with 1940 pods: 960 moves, 10 blocked" in str(rows)
    assert "shop/w959" in str(rows[-5:])


def test_a_long_table_of_nodes_shows_the_sick_and_the_full_and_totals_all():
    rows = Listing(node(f"n{n}") for n in range(198))
    rows += [node("full", cpu=4), node("sick", NodeState.NOT_READY, cpu=0)]
    lines = str(rows).splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["sick", "full"]
    assert lines[-3].split()[-2:] == ["25%", "202/800"]
    assert "170 more nodes: 170 ready" in lines[-1]


def test_gpus_that_are_requested_and_gone_get_no_empty_bar():
    assert "2/0" in str(replace(node("a"), gpus=Usage(2, 0)))


def test_amounts_read_as_in_kubernetes():
    assert list(map(text.cores, (0, 0.005, 0.25, 1.5, 1200))) == ["0", "5m", "250m", "1.5", "1200"]
    assert list(map(text.memory, (0, 2**29, 1000 * 2**20, 1.5 * 2**30))) == [
        "0",
        "512Mi",
        "1000Mi",
        "1.5Gi",
    ]
    spans = (timedelta(seconds=each) for each in (45, 3600, 90_000, 10**6))
    assert list(map(text.age, spans)) == ["45s", "60m", "25h", "11d"]


def test_rich_drops_columns_rather_than_fold_names(tables):
    console = Console(width=100, record=True, force_jupyter=False)
    console.print(tables["nodes"])
    drawn = console.export_text()
    assert all(node.name in drawn for node in tables["nodes"])
    assert "Instance" not in drawn
    assert "shows more" in drawn
