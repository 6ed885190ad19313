"""For Pulumi and the CDK, which are given a drain's arguments long before they drain."""

from collections.abc import Iterable, Iterator

from nodepools._drain import Consent, DrainPolicy
from nodepools._engine.operation import check_policy


def checked_drain_arguments(allow: Iterable[str], policy: DrainPolicy | None) -> list[str]:
    """Raise what `drain` would raise for them. Return `allow` as a list, which can be reread."""
    allow = list(allow) if isinstance(allow, Iterator) else allow
    Consent.parse(allow)
    check_policy(policy)
    return sorted(allow)
