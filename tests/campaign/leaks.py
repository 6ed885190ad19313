"""What a call must not leave behind or let out: threads, sockets, files and secrets."""

import logging
import os
import re
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.campaign.violation import Violation
from tests.inside import exchanges, inside

_ALWAYS_SECRET = ("PRIVATE KEY", "X-Amz-Signature", "k8s-aws-v1.")
_LONGEST_COMPUTATION = 3.0


def _threads():
    return [each for each in threading.enumerate() if each.name == "nodepools"]


def _stack(thread):
    frame = sys._current_frames().get(thread.ident)
    return f"a thread at\n{''.join(traceback.format_stack(frame)) if frame else 'its end'}"


class Leaks:
    def __init__(self, world):
        self._world = world
        self._tokens = set()
        self.output = []
        """Everything that the library has said."""
        authenticate = world.emulator.authenticate
        world.emulator.authenticate = lambda token: self._tokens.add(token) or authenticate(token)

    @contextmanager
    def watching(self):
        handler = logging.Handler(logging.INFO)
        handler.emit = lambda record: self.output.append(record.getMessage())
        logging.root.addHandler(handler)
        level, logging.root.level = logging.root.level, logging.INFO
        with tempfile.TemporaryDirectory() as folder:
            usual, tempfile.tempdir = tempfile.tempdir, folder
            try:
                yield
            finally:
                tempfile.tempdir, logging.root.level = usual, level
                logging.root.removeHandler(handler)
            if files := [path.name for path in Path(folder).iterdir()]:
                raise Violation("left behind", f"the files {files}")
        # One that is computing cannot be stopped. It sends nothing more, and ends by itself.
        give_up = time.monotonic() + _LONGEST_COMPUTATION
        for thread in _threads():
            thread.join(max(give_up - time.monotonic(), 0))
        if threads := _threads():
            raise Violation("left behind", "".join(map(_stack, threads)))
        if ports := self._open_connections():
            raise Violation("left behind", f"connections to {ports}")
        self._check_output()

    def _open_connections(self):
        box = self._world.box
        servers = {urlsplit(box.endpoint).port: "the cloud"}
        servers[urlsplit(inside(box).kubernetes.server).port] = "Kubernetes"
        peers = []
        for descriptor in Path("/dev/fd").iterdir():
            with suppress(OSError):
                if descriptor.is_socket():
                    with socket.socket(fileno=os.dup(int(descriptor.name))) as copy:
                        peers.append(copy.getpeername()[1:2])
        return [name for port, name in servers.items() if (port,) in peers]

    def _check_output(self):
        headers = {each.request.headers["Authorization"] for each in exchanges(self._world.box)}
        signatures = {re.split(r"Bearer |Signature=", header)[-1] for header in headers if header}
        said = "\n".join(self.output)
        for secret in (*_ALWAYS_SECRET, *signatures, *self._tokens):
            if secret in said:
                raise Violation("secret let out", f"{secret[:12]}...")
