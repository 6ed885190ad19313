"""Each verb's keywords, so that a type checker can judge the options of `plan`."""

from collections.abc import Mapping
from typing import Any, TypedDict

from nodepools._drain import DrainPolicy
from nodepools._engine.call import Cancel, Listener, Timeout
from nodepools._engine.operation import Allow
from nodepools._model.info import ParkedRecord
from nodepools._model.spec import Fate


class Waiting(TypedDict, total=False):
    timeout: Timeout
    cancel: Cancel
    wait: bool
    on_event: Listener | None
    progress: bool | None


class Skipping(Waiting, total=False):
    drain: bool


class Allowing(Waiting, total=False):
    allow: Allow


class Draining(Allowing, total=False):
    policy: DrainPolicy | None


class DrainingPool(Draining, total=False):
    stop_growth: bool
    missing_ok: bool


class Replacing(Draining, total=False):
    old: Fate


class RemovingNodes(Draining, total=False):
    missing_ok: bool


class Restoring(Skipping, Allowing): ...


class RestoringPool(Restoring, total=False):
    to: ParkedRecord | Mapping[str, Any] | None


class Ensuring(Skipping, Draining): ...


class Scaling(Ensuring, total=False):
    record: bool


class Deleting(Scaling, total=False):
    missing_ok: bool


class DeletingObject(Waiting, total=False):
    namespace: str | None
    missing_ok: bool


class DeletingCluster(Restoring, total=False):
    delete_volumes: bool
    missing_ok: bool
