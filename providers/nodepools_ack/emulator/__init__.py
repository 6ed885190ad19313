"""An emulator of Alibaba Cloud's ACK API, version 2015-12-15."""

from nodepools_ack.emulator.api import AckEmulator

__all__ = ["AckEmulator"]
