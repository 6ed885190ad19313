"""Programs that a kubeconfig names as the source of its credentials."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from nodepools._kube.documents import first_document
from nodepools._kube.kubeconfig_files import Entry
from nodepools._kube.masking import masked, secrets_among
from nodepools._kube.quantities import moment
from nodepools._model.errors import AccessDeniedError
from nodepools._runtime import Context

_EXPIRY_MARGIN = 10.0
_LONGEST_RUN = 120.0  # Enough to log in through a browser.
_LARGEST_OUTPUT = 1 << 20
_COMPLAINT_LENGTH = 300
_POLL_INTERVAL = 0.02
_TIME_TO_DIE = 0.1
_LAST_WORDS = 0.5


class Credential(NamedTuple):
    token: str
    certificate: bytes | None
    key: bytes | None
    lifetime: float

    def __repr__(self) -> str:
        return "Credential(...)"


class _Capture(threading.Thread):
    """Empties a pipe. A child of the plugin, such as an agent, may hold it open for good."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        super().__init__(name="nodepools-plugin", daemon=True)
        self.data = b""
        self._pipe = pipe
        self.start()

    def run(self) -> None:
        assert self._pipe
        with self._pipe as pipe:
            while chunk := pipe.read(1 << 16):
                if len(self.data) <= _LARGEST_OUTPUT:
                    self.data += chunk


def run_plugin(ctx: Context, plugin: Entry, cluster: Mapping[str, Any]) -> Credential:
    """Run an exec plugin, with no terminal."""
    if not (name := plugin.text("command")):
        raise plugin.fault("has an exec plugin, which needs a command")
    arguments = plugin.texts("args")
    variables = {each.text("name"): each.text("value") for each in plugin.parts("env")}
    secrets = secrets_among(arguments, variables)
    title = f"The kubeconfig's exec plugin {masked(Path(name).name, secrets)}"
    variables["KUBERNETES_EXEC_INFO"] = _question(plugin, cluster)
    # A bare name is looked up on our own PATH, and any other starts from the kubeconfig's folder.
    program = shutil.which(name) or name if Path(name).name == name else plugin.path("command")
    ctx.deadline.check()
    if isinstance(process := _start([str(program), *arguments], variables), str):
        hint = masked(plugin.text("installHint"), secrets)
        raise AccessDeniedError(f"{title} cannot be run: {process}. {hint}".strip())
    ctx.cleanup.callback(_stop, process)
    output, complaint = _Capture(process.stdout), _Capture(process.stderr)
    try:
        outcome = _outcome(ctx, process, output)
    finally:
        _stop(process)
    if isinstance(outcome, Credential):
        return outcome
    complaint.join(_LAST_WORDS)
    printed = output.data.decode(errors="replace")
    secrets |= {*re.findall(r'(?:token|Data)"?: ?"?([^"\s]+)', printed), printed.strip()}
    said = masked(complaint.data.decode(errors="replace"), secrets)[-_COMPLAINT_LENGTH:]
    raise AccessDeniedError(f"{title} {outcome}: {said}" if said else f"{title} {outcome}.")


def _question(plugin: Entry, cluster: Mapping[str, Any]) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.flag("provideClusterInfo"):
        spec["cluster"] = cluster
    question = {"apiVersion": plugin.text("apiVersion"), "kind": "ExecCredential", "spec": spec}
    with suppress(TypeError, ValueError):
        return json.dumps(question)
    raise plugin.fault("has an exec plugin, and its cluster an extension that is not JSON")


def _start(command: list[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes] | str":
    """Return the process, or why there is none. The error itself would quote the command."""
    try:
        return subprocess.Popen(
            command,
            bufsize=0,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return str(error.strerror)
    except ValueError:
        return "its command, args or env hold a character that no program can be given"


def _outcome(
    ctx: Context, process: "subprocess.Popen[bytes]", output: _Capture
) -> Credential | str:
    """Wait for a credential, or return why there is none."""
    # A little short of the deadline, so that the error can name the plugin.
    give_up = time.monotonic() + min(ctx.deadline.remaining * 0.9, _LONGEST_RUN)
    while time.monotonic() < give_up:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_INTERVAL)
        ctx.deadline.check()
        if len(output.data) > _LARGEST_OUTPUT:
            return f"printed more than {_LARGEST_OUTPUT >> 20} MiB"
        if process.returncode is None:
            continue
        output.join(_LAST_WORDS)
        if process.returncode:
            return f"failed with status {process.returncode}"
        complete = not output.is_alive()
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return _credential(first_document(output.data), ctx.clock.time())
        if complete:
            return "printed no ExecCredential with a token or a certificate"
    return "did not finish in time, and may be waiting for someone to log in"


def _stop(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is not None:
        return
    with suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(_TIME_TO_DIE)


def _credential(answer: Any, now: float) -> Credential:
    status = answer["status"]
    certificate = (status.get("clientCertificateData") or "").encode() or None
    key = (status.get("clientKeyData") or "").encode() or None
    if not ((token := (status.get("token") or "").strip()) or certificate):
        raise KeyError("token")
    # Go writes a time that was never set as the year 1.
    expires = max(moment(status.get("expirationTimestamp")) or 0, 0) or math.inf
    return Credential(token, certificate, key, expires - now - _EXPIRY_MARGIN)
