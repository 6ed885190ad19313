"""An error that explains itself needs none of the library's frames."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

from nodepools._model.errors import NodePoolError

P = ParamSpec("P")
T = TypeVar("T")

TRACEBACK_VARIABLE = "NODEPOOLS_TRACEBACK"


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    """End the traceback of a `NodePoolError` at the caller. A bug's traceback stays whole."""

    @wraps(function)
    def trimming(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except NodePoolError as error:
            for each in (error, error.__cause__ or error.__context__):
                if isinstance(each, NodePoolError):
                    while each.__traceback__ and is_hidden(each.__traceback__.tb_frame):
                        each.__traceback__ = each.__traceback__.tb_next
            raise

    return trimming


def is_hidden(frame: FrameType) -> bool:
    """Whether it is ours, an adapter's or Python's own, and nobody has asked to see those."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_adapter = package.startswith("nodepools_") and frame.f_globals.get("__package__")
    is_plumbing = package == "nodepools" or is_adapter or package in sys.stdlib_module_names
    return bool(is_plumbing) and not os.environ.get(TRACEBACK_VARIABLE)
