"""The parts of `nodepools.provider` that adapters share."""

import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest

from nodepools import AccessDeniedError, OperationFailedError, UnreachableError, provider
from nodepools._runtime import Deadline, Expired, Runtime
from nodepools.provider import POOL_SIZE, Client, Connection, Missing, ResourceId


def connection(*, concurrent=True, cancel=()):
    return Connection(None, None, Deadline(Runtime().clock, 60, cancel), concurrent)


def test_reads_overlap_up_to_a_bound_and_come_back_in_order():
    barrier, threads = threading.Barrier(POOL_SIZE), set()

    def read(number):
        threads.add(threading.current_thread())
        barrier.wait(30)
        return -number

    numbers = range(3 * POOL_SIZE)
    shared = connection()
    assert shared.map(read, numbers) == [-each for each in numbers]
    assert len(threads) == POOL_SIZE
    assert shared.map(read, range(POOL_SIZE))[-1] == 1 - POOL_SIZE  # The threads were given back.


def test_reads_past_a_burst_go_in_turn():
    threads = connection().map(lambda _: time.sleep(0.005) or threading.get_ident(), range(60), 20)
    assert len(set(threads[:20])) > 1
    assert set(threads[20 + POOL_SIZE :]) == {threading.get_ident()}


def test_nested_reads_wait_for_no_thread():
    shared = connection()
    table = shared.map(lambda row: shared.map(lambda column: row * column, range(40)), range(40))
    assert table == [[row * column for column in range(40)] for row in range(40)]


def test_reads_go_in_turn_on_the_callers_thread_unless_concurrent():
    seen = connection(concurrent=False).map(lambda _: threading.current_thread(), range(40))
    assert set(seen) == {threading.current_thread()}


@pytest.mark.parametrize("concurrent", [True, False])
def test_the_first_error_is_raised_and_ends_the_reading(concurrent):
    started, failed = [], threading.Event()

    def read(number):
        started.append(number)
        if number:
            failed.wait(30)
            time.sleep(0.2)
        failed.set()
        raise IndexError(number)

    with pytest.raises(IndexError, match=r"^0$"):
        connection(concurrent=concurrent).map(read, range(100))
    assert len(started) <= (POOL_SIZE if concurrent else 1)


@pytest.mark.parametrize("concurrent", [True, False])
def test_no_read_starts_after_the_deadline(concurrent):
    cancel, started = threading.Event(), []
    shared = connection(concurrent=concurrent, cancel=[cancel])
    with pytest.raises(Expired):
        shared.map(lambda number: (started.append(number), cancel.set()), range(100))
    assert 1 <= len(started) <= (POOL_SIZE if concurrent else 1)


def test_a_read_that_hangs_does_not_keep_python_from_exiting():
    program = """
import threading
from nodepools._runtime import Deadline, Runtime
from nodepools.provider import Connection
arrived = threading.Barrier(3)
def hang(_):
    arrived.wait()
    threading.Event().wait()
connection = Connection(None, None, Deadline(Runtime().clock, 600))
threading.Thread(target=connection.map, args=(hang, "ab"), daemon=True).start()
arrived.wait()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_what_a_call_shares_is_asked_once_unless_that_fails():
    shared, asked = connection(), []
    client = Client(ResourceId("any", ()), shared)

    def ask():
        asked.append(time.sleep(0.01))
        if len(asked) == 1:
            raise UnreachableError("No answer.")
        return len(asked)

    with pytest.raises(UnreachableError):
        client.once("key", ask)
    assert shared.map(lambda _: client.once("key", ask), range(40)) == [2] * 40


def test_retry_after_is_seconds_or_a_date():
    def pause(text):
        return provider.retry_after({"Retry-After": text})

    assert (pause("7"), pause(formatdate(0, usegmt=True))) == (7, 0)
    assert 500 < pause(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert [pause("soon"), pause("-1"), provider.retry_after({})] == [None] * 3


@pytest.mark.parametrize("refusal", [AccessDeniedError, Missing, OperationFailedError])
def test_an_operation_that_cannot_be_read_is_over(refusal):
    def outcome():
        raise refusal("No.")

    assert provider.follow("The delete", outcome)()


def test_an_operation_runs_and_then_ends_or_fails():
    poll = provider.follow("The delete", iter([None, "", "no stock"]).__next__)
    assert (poll(), poll()) == (False, True)
    with pytest.raises(OperationFailedError, match="The delete failed: no stock"):
        poll()


@pytest.mark.parametrize(
    "text",
    [
        "clusters: [secret",
        "clusters: secret",
        "{clusters: [{cluster: {server: [secret]}}], users: [{user: {}}]}",
        "{clusters: [{cluster: {server: a}}], users: [{user: {client-key-data: secret}}]}",
    ],
)
def test_a_broken_kubeconfig_is_never_quoted(text):
    with pytest.raises(UnreachableError, match="the kubeconfig of prod") as raised:
        provider.read_kubeconfig(text, "prod", 60)
    assert "secret" not in f"{raised.value} {raised.value.__cause__}"


def test_capabilities_need_only_a_title():
    assert provider.Capabilities(title="Any").in_place == frozenset()


def test_each_name_for_adapters_is_documented():
    named = (getattr(provider, name) for name in provider.__all__)
    plain = [each for each in named if callable(each) and each.__module__.startswith("nodepools")]
    undocumented = [e for e in plain if not e.__doc__ or e.__doc__.startswith(f"{e.__name__}(")]
    assert undocumented == []
