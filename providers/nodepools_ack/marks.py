"""What only this adapter keeps in a pool's tags, and how many tags there is room for."""

import re
from collections.abc import Mapping
from typing import Any

from nodepools import InvalidInputError
from nodepools.provider import DETAIL, MARK_PREFIX, RECORD, at, refuse_later_version

PREPAID = "v1.prepaid"
"""A record's detail: whoever emptied the pool knew that its return buys subscriptions."""
UPGRADES = MARK_PREFIX + "upgrades"
"""Holds the settings that ACK takes and never describes, such as `v1.os1.runtime0`."""

_OWN_TAGS = 17
_AUTOSCALERS_TAGS = 2


def owes_consent(marks: Mapping[str, str]) -> bool:
    """Whether there is a record of machines, which does not say that they were prepaid."""
    return bool(re.search(r"\.size[1-9]", marks.get(RECORD, ""))) and DETAIL not in marks


def will_autoscale(marks: Mapping[str, str]) -> bool:
    return ".max" in marks.get(RECORD, "")


def refuse_later_formats(marks: Mapping[str, str], detail: str = "") -> None:
    refuse_later_version(detail, marks.get(DETAIL, ""), marks.get(UPGRADES, ""))


def upgrades_in(marks: Mapping[str, str]) -> dict[str, bool]:
    """Return the fields of `auto_upgrade_policy` as they were last sent."""
    text = marks.get(UPGRADES, "")
    found = re.findall(r"\.(os|runtime)([01])", text) if text.startswith("v1.") else []
    return {f"auto_upgrade_{name}": flag == "1" for name, flag in found}


def upgrades_mark(body: Mapping[str, Any]) -> dict[str, str]:
    policy = at(body, "management.auto_upgrade_policy") or {}
    flags = {name: policy.get(f"auto_upgrade_{name}") for name in ("os", "runtime")}
    parts = [f"{name}{int(bool(flag))}" for name, flag in flags.items() if flag is not None]
    return {UPGRADES: ".".join(["v1", *parts])} if parts else {}


def check_room(body: Mapping[str, Any], *, autoscales: bool) -> None:
    """Refuse a new pool that ACK would create, and then not let autoscale."""
    tags = [tag["key"] for tag in at(body, "scaling_group.tags")]
    room, why = _OWN_TAGS, ""
    if autoscales:
        mirrored = (at(body, f"kubernetes_config.{name}") or () for name in ("labels", "taints"))
        room -= _AUTOSCALERS_TAGS + sum(map(len, mirrored))
        why = ", since its autoscaler takes two and one for each label and taint"
    if len(tags) > room:
        ours = sum(key.startswith(MARK_PREFIX) for key in tags)
        raise InvalidInputError(
            f"ACK lets the new pool have {max(room, 0)} tags{why}. It would need {len(tags)}, "
            f"of which {ours} are ours. Remove {len(tags) - room}."
        )
