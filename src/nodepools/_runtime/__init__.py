"""Waiting, retrying and the deadline.

A verb is a coroutine, which awaits a `Wait` wherever it sleeps or makes a request. A `Context`
runs it on the caller's thread. Since a verb keeps its progress in the cloud and the cluster, it
may be dropped at any `await`: that is all there is to `wait=False`, a timeout and cancellation.
"""

from nodepools._runtime.clock import Clock, Deadline, Expired, Runtime, log
from nodepools._runtime.context import Context, ListenerFailed
from nodepools._runtime.rate_limit import RateLimiter, Slots, Turns
from nodepools._runtime.retry import Backoff, Mismatch, Polling, RetryableError, ThriftyPolling
from nodepools._runtime.scheduler import Lock, Task, Wait
from nodepools._runtime.sockets import Sockets

__all__ = [
    "Backoff",
    "Clock",
    "Context",
    "Deadline",
    "Expired",
    "ListenerFailed",
    "Lock",
    "Mismatch",
    "Polling",
    "RateLimiter",
    "RetryableError",
    "Runtime",
    "Slots",
    "Sockets",
    "Task",
    "ThriftyPolling",
    "Turns",
    "Wait",
    "log",
]
