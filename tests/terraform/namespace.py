"""A network namespace with nothing but loopback.

The providers are other people's programs, and Google's calls a Google host as it starts, whatever
endpoints it is given.
"""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 0x1  # SIOCSIFFLAGS and IFF_UP.
_NETWORK, _USER = 0x40000000, 0x10000000  # CLONE_NEWNET and CLONE_NEWUSER.


def other_interfaces():
    return [name for _, name in socket.if_nameindex() if name != "lo"]


def require():
    if others := other_interfaces():
        raise RuntimeError(
            f"The providers run only where there is nothing but loopback, and this network has "
            f"{', '.join(others)}. `nox -s terraform` makes such a place."
        )


def enter():
    """Move this process, which must have one thread, to a new namespace with its loopback up."""
    user, group = os.geteuid(), os.getegid()
    # Anyone but root needs a user namespace for that. Python has `os.unshare` only from 3.12.
    if ctypes.CDLL(None, use_errno=True).unshare(_NETWORK | (_USER if user else 0)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if user:
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    require()
    with socket.socket() as any_socket:  # As `ip link set lo up` would.
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


if __name__ == "__main__":  # Say what stands in the way, if anything does.
    try:
        enter()
    except OSError as error:
        print(f"It needs a network namespace, which this system forbids: {error.strerror}.")
