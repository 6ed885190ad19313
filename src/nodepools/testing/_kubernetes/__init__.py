"""The sandbox's two Kubernetes back ends."""

from typing import Literal

from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.backend import Authenticator, Backend, NodeSpec
from nodepools.testing._kubernetes.embedded.backend import EmbeddedBackend
from nodepools.testing._kubernetes.objects import ApiError
from nodepools.testing._kubernetes.real.backend import RealBackend
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from nodepools.testing._timeline import RealTimeline, Timeline

__all__ = ["ApiError", "Backend", "ControlPlane", "NodeSpec", "start_backend"]


def start_backend(
    kind: Literal["embedded", "real"],
    timeline: Timeline,
    authenticate: Authenticator = lambda token: None,
    *,
    control_plane: ControlPlane | None = None,
) -> Backend:
    """Start an empty cluster.

    The embedded one asks `authenticate` about a token on each request. The real one remembers a
    yes for 10 s, which Kubernetes has no setting for. Given `control_plane`, it resets that one
    instead of starting its own, and does not close it.
    """
    if kind == "embedded":
        return EmbeddedBackend(timeline, authenticate)
    if not isinstance(timeline, RealTimeline):
        raise InvalidInputError("A real control plane runs on the real clock.")
    return RealBackend(timeline, authenticate, control_plane)
