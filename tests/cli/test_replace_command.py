import pytest

from nodepools import Autoscaling
from tests.inside import CLOUDS


@pytest.mark.parametrize("box", CLOUDS, indirect=True)
def test_an_id_is_enough(cli, box, blue):
    assert (cli("plan", "replace", blue).code, box.writes()) == (0, [])
    successor = cli("replace", blue, "--json").json["successor"]
    assert (len(box.machines(successor)), box.machines("blue")) == (3, [])
    assert f"`nodepools replace` on {successor}" in cli("replace", blue).out


def test_options_change_the_copy(cli, box, blue):
    changes = ("--machine-type", "n2-standard-8", "--size", 9, "--autoscaling", "3-12", "--spot")
    software = ("--version", "v1.32", "--image", "ubuntu_containerd")
    assert cli("replace", blue, "--name", "red", *changes, *software, "--old", "KEEP").code == 0
    red = box.open_pool("red").describe()
    assert (red.machine_type, red.size, red.autoscaling) == ("n2-standard-8", 9, Autoscaling(3, 12))
    assert (red.version[:4], red.image, red.spot) == ("1.32", "UBUNTU_CONTAINERD", True)
    assert len(box.machines("blue")) == 3


@pytest.mark.parametrize("box", ["eks"], indirect=True)
def test_a_name_does_not_pin_the_image(cli, box, blue):
    assert cli("replace", blue, "--name", "red").code == 0
    assert box.open_pool("red").describe().image > box.open_pool("blue").describe().image


def test_deleting_the_old_pool_asks(cli, box, blue):
    delete = ("replace", blue, "--old", "delete")
    assert (cli(*delete).code, cli(*delete, answer="n\n").code, box.writes()) == (2, 10, [])
    assert (cli(*delete, answer="y\n").code, box.pools()) == (0, ["blue-2", "green"])
    assert cli(*delete, "--yes", "--json").json["successor"] == "blue-2"


@pytest.mark.parametrize(
    ("option", "value", "code", "words"),
    [
        ("--version", "1.99", 3, "newer than its control plane"),
        ("--version", "1.3", 2, "1.30"),
        ("--name", "", 2, "name"),
        ("--autoscaling", "5", 2, "MIN-MAX"),
        ("--size", "9", 2, "--autoscaling MIN-MAX"),
    ],
)
def test_bad_input_changes_nothing(cli, box, blue, option, value, code, words):
    ran = cli("replace", blue, option, value)
    assert (ran.code, words in ran.err, box.writes()) == (code, True, [])
