"""Nothing is deleted without a yes, and a yes covers only what was shown."""

import pytest


def test_without_a_terminal_it_needs_yes(cli, box, blue):
    refused = cli("delete", blue)  # Its standard input is a pipe that says "yes".
    assert (refused.code, "--yes" in refused.err, box.writes()) == (2, True, [])

    assert cli("delete", blue, "--yes").code == 0
    assert (box.pools(), box.casualties()) == (["green"], [])
    assert cli("wait-until-gone", blue).code == 0
    assert cli("delete", blue, "--yes", "--json").json["changed"] is False
    assert cli("delete", blue, "--yes", "--no-missing-ok").code == 4


@pytest.mark.parametrize("answer", ["y\n", " YES \r\n"])
def test_it_shows_the_plan_and_asks(cli, box, blue, answer):
    ran = cli("delete", blue, "--json", answer=answer)
    assert ran.err.index("default/web ") < ran.err.index("[y/N]")
    assert (ran.json["changed"], box.pools()) == (True, ["green"])


@pytest.mark.parametrize("answer", ["n\n", "\n", "", "yep\n"])
def test_any_other_answer_is_no(cli, box, blue, answer):
    assert cli("delete", blue, answer=answer).code == 10
    assert (box.writes(), box.cordoned()) == ([], [])


def test_ctrl_c_at_the_question(cli, box, blue):
    def interrupt():
        raise KeyboardInterrupt

    assert cli("delete", blue, answer="y\n", meanwhile=interrupt).code == 130
    assert box.writes() == []


def test_there_is_no_question_about_a_pool_that_is_gone(cli, box):
    ran = cli("delete", f"{box.cluster_id}/blue", answer="n\n")
    assert (ran.code, ran.err, "pool-absent" in ran.out) == (0, "", True)


@pytest.mark.parametrize("target", ["/blue", " blue", " --all"])
def test_a_pool_that_appears_during_the_question_is_spared(cli, box, target):
    def recreate():
        box.remove_pool("blue")
        box.add_pool("blue"), box.add_pool("newcomer")

    box.add_pool("blue")
    cli("delete", *(box.cluster_id + target).split(), answer="y\n", meanwhile=recreate)
    assert (box.pools(), box.writes()) == (["blue", "newcomer"], [])


@pytest.mark.parametrize("box", ["gke", "ack"], indirect=True)  # On ACK, ids are not names.
def test_all_deletes_every_pool_that_was_shown(cli, box):
    box.add_pool("a"), box.add_pool("b")
    assert cli("delete", box.cluster_id, "--all", answer="y\n").code == 0
    assert (box.pools(), box.open_cluster().exists()) == ([], True)


@pytest.mark.parametrize("rest", [["/"], ["", ""], ["", "blue", "--all"], ["/blue", "--all"]])
def test_an_empty_variable_never_widens_a_delete(cli, box, blue, rest):
    assert cli("delete", box.cluster_id + rest[0], *rest[1:], "--yes").code == 2
    assert box.writes() == []


def test_a_cluster_has_its_own_command(cli, box, blue):
    assert cli("delete-cluster", blue, "--yes").code == 2
    assert cli("delete-cluster", box.cluster_id).code == 2
    assert cli("delete-cluster", box.cluster_id, answer="n\n").code == 10
    assert box.writes() == []

    late = cli("delete-cluster", box.cluster_id, "--timeout", "30s", answer="y\n")
    assert "Call `nodepools delete-cluster` again" in late.err
    assert cli("wait-until-gone", box.cluster_id).code == 0
    assert not box.open_cluster().exists()


@pytest.mark.parametrize("box", ["eks", "gke", "aks", "ack"], indirect=True)
@pytest.mark.parametrize("name", ["newcomer", "blue"])
def test_a_yes_to_a_cluster_covers_only_the_pools_that_were_shown(cli, box, name):
    def add():
        if name == "blue":
            box.remove_pool("blue")
        box.add_pool(name)

    box.add_pool("blue")
    ran = cli("delete-cluster", box.cluster_id, answer="y\n", meanwhile=add)
    assert ran.err.index("blue") < ran.err.index("[y/N]") < ran.err.index("not-confirmed")
    assert (ran.code, box.writes()) == (3, [])
    assert (cli("delete-cluster", box.cluster_id, answer="y\n").code, box.pools()) == (0, [])


@pytest.mark.parametrize("box", ["eks", "gke"], indirect=True)
def test_nor_one_that_appears_while_the_balancers_go(cli, box):
    def late():
        box.after(1, lambda: box.add_pool("newcomer"))

    box.add_pool("blue"), box.add_load_balancer("web")
    assert cli("delete-cluster", box.cluster_id, answer="y\n", meanwhile=late).code == 3
    box.advance(30)
    assert (box.writes(), box.load_balancers()) == ([], {"default/web"})


def test_autopilot_has_no_pools_to_show(cli, box):
    box.add_pool("blue", autopilot=True)
    assert (cli("delete-cluster", box.cluster_id, answer="y\n").code, box.pools()) == (0, [])
