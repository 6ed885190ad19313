"""An error shows its findings and the caller's own lines, and none of the library's frames."""

import re
import traceback

import pytest
from jupyter_client.manager import start_new_kernel

from nodepools import BlockedError, InvalidInputError, NodePoolError


def functions(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


@pytest.fixture
def stuck(gke):
    blue = gke.add_pool("blue", size=1)
    gke.add_workload("bare", kind="Pod")
    return blue


def test_a_traceback_ends_at_the_verb(stuck, monkeypatch):
    with pytest.raises(BlockedError) as refusal:
        stuck.delete()
    assert functions(refusal.value)[1:] == ["delete"]
    monkeypatch.setenv("NODEPOOLS_TRACEBACK", "1")
    with pytest.raises(BlockedError) as refusal:
        stuck.delete()
    assert functions(refusal.value)[-1] == "refuse_blockers"


@pytest.mark.parametrize("error", [ZeroDivisionError(), InvalidInputError("Mine.")])
def test_the_callers_own_frames_stay(stuck, error):
    def listener(event):
        raise error

    with pytest.raises(type(error)) as failure:
        stuck.drain(allow={"no-controller"}, on_event=listener)
    assert functions(failure.value)[-1] == "listener"


def test_an_error_that_was_never_raised_can_be_shown():
    assert "NodePoolError: No." in "".join(NodePoolError("No.")._render_traceback_())


def test_a_refusal_in_a_real_kernel(nodepools_sandbox, monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    box = nodepools_sandbox("gke")
    blue = box.add_pool("blue", size=1)
    box.add_workload("bare", kind="Pod")
    manager, kernel = start_new_kernel()

    def shown(code):
        reply = kernel.execute_interactive(code, timeout=60, stop_on_error=False)["content"]
        return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(reply.get("traceback", ())))

    try:
        shown(f"import nodepools\ndef retire():\n    nodepools.open_pool({blue.id!r}).delete()")
        refusal = shown("x = 1\nretire()")
        mistake = shown(f"nodepools.open_pool({blue.id!r}).delete(allow={{'nonsense'}})")
        bug = shown("1 / 0")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert refusal.startswith("BlockedError: Cannot run delete()")
    assert "[no-controller] Nothing would recreate the pod default/bare." in refusal
    assert "Nothing was changed." in refusal
    assert re.search(r"Cell In\[2\], line 2 +retire\(\)\n +Cell In\[1\], line 3 +nodep", refusal)
    assert mistake.startswith("InvalidInputError: allow has no code")
    assert ".py" not in refusal + mistake
    assert "Traceback" in bug
