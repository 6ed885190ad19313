"""Collects a deleted pool's claims, for a garbage collector that has yet to hear of the CRDs.

The real one looks for new kinds every 30 s, which is two hours of the emulated cloud's time.
"""

from nodepools.testing._karpenter.view import View
from nodepools.testing._kubernetes.embedded.store import FOREGROUND, ORPHAN


def collect(view: View) -> None:
    pools = {pool.uid: pool for pool in view.pools.values()}
    owning = set()
    for claim in list(view.claims.values()):
        for reference in (each for each in claim.owners if each["kind"] == "NodePool"):
            pool = pools.get(reference["uid"])
            if pool and ORPHAN in pool.finalizers:
                others = [each for each in claim.owners if each != reference]
                view.patch(claim, {"metadata": {"ownerReferences": others}})
            elif not pool or FOREGROUND in pool.finalizers:
                owning.add(reference["uid"])
                view.delete(claim)
    for pool in pools.values():
        if pool.is_terminating and pool.uid not in owning:
            view.release(pool, ORPHAN if ORPHAN in pool.finalizers else FOREGROUND)
