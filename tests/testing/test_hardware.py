"""Machine types with other amounts, and workloads that request them."""

import pytest

from nodepools import InvalidInputError, PoolSpec, Usage


def test_a_successor_has_the_hardware_of_its_machine_type(gke):
    gke.add_machine_type("g2-standard-24", cpu=24, memory="96Gi", gpus=2)
    gke.add_pool("plain")
    pool = gke.add_pool("gpu", machine_type="g2-standard-24")
    gke.add_workload("serve", replicas=3, gpus=2)
    pool.replace(PoolSpec("next"))
    assert [node.gpus for node in gke.open_pool("next").list_nodes()] == [Usage(2, 2)] * 3


@pytest.mark.parametrize("amount", [{"cpu": "lots"}, {"memory": "2GB"}, {"cpu": -1}, {"gpus": 0.5}])
def test_an_amount_that_is_none_is_refused(gke, amount):
    for add in (gke.add_machine_type, gke.add_workload):
        with pytest.raises(InvalidInputError, match=next(iter(amount))):
            add("big", **amount)
