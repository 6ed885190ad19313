"""What `remove_nodes` and `replace_nodes` share: the pool is held while named machines go."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from nodepools._engine import changes
from nodepools._engine.call import is_blocked_by
from nodepools._engine.machine_names import machine_named, names_of, pool_with
from nodepools._engine.nodes import checked_nodes, nodes_of, zone_of
from nodepools._engine.operation import accept
from nodepools._engine.pause import acquire_record, pause_steps
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import why_stopped
from nodepools._engine.reading import read_every_pool
from nodepools._engine.record import is_in, record_to_keep, sizing_of
from nodepools._engine.removal_log import (
    Batch,
    Job,
    Log,
    LogStore,
    NamedMachine,
    digest,
    machines_for,
)
from nodepools._engine.resize import release_pool
from nodepools._kube import Node, list_nodes
from nodepools._model.errors import BlockedError, InvalidInputError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.results import Plan
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Option, Step, Verb
from nodepools._runtime import Task
from nodepools.provider import Change, Machine, Sizing

_NAME_IS_OURS_FOR = 24 * 3600.0
"""So long after its removal, a name still means the machine that went."""
_INTERRUPTIONS = (Phase.RESTORING, Phase.SHRINKING, Phase.PARKING)


class RemovalJob:
    job: Job | None
    """What remains to be done, if anything."""

    def __init__(
        self, pool: PoolScope, names: Sequence[str], *, replaces: bool, missing_ok: bool
    ) -> None:
        self.pool = pool
        self.nodes: Collection[Node] = ()
        self._names = names
        self._replaces = replaces
        self._missing_ok = missing_ok
        self._log = LogStore(pool)
        self._claimed: Sequence[NamedMachine] = ()

    # Planning

    async def read(self) -> list[Finding]:
        """Find the machines, and return what there is to say of the names and of the pool."""
        pool, self.job = self.pool, None
        await pool.refresh()
        if stopped := why_stopped(pool):
            return stopped
        self.nodes = await checked_nodes(pool.cluster, [pool])
        try:
            pool.refuse_if_deleting()
            log = await self._log.read()
            findings = [each for name in self._names for each in await self._about(name, log)]
            self.job = self._claim(log).job
        except BlockedError as error:
            return list(error.findings)
        return findings

    def around(self, plan: Plan) -> Plan:
        """Return `plan` between the steps that hold the pool and release it."""
        pool = self.pool
        if self.job and self.job.found_in:
            return plan
        before = (Step(each, pool.id) for each in pause_steps(pool, store=True))
        after = Step("put its autoscaling back, and remove its record", pool.id)
        return Plan(tuple(before)) + plan + Plan((after,))

    def active(self, named: Sequence[NamedMachine]) -> list[NamedMachine]:
        """Return those that the cloud is not removing yet."""
        return [each for each in named if machines_for([each], self.pool.active, self.nodes)]

    async def _about(self, name: str, log: Log) -> list[Finding]:
        pool = self.pool
        machine = machine_named(name, pool.machines, self.nodes)
        earlier = next((m for m in (log.job.machines if log.job else ()) if name in m.names), None)
        was_removed = self._was_just_removed(name, log) or (earlier and not self._exists(earlier))
        if was_removed and machine:
            return [_reused(pool, name, machine, self.nodes)]
        if was_removed:
            return [] if log.job else [_removed(pool, name)]
        if machine:
            return []
        await self._refuse_stranger(name)
        if any(name in each.names for each in log.removed):
            return [_removed(pool, name)]
        ours = sorted(node.name for node in nodes_of(pool.machines, self.nodes))
        message = f"{pool.id} has no node {name}. It has {listed(ours, most=20) or 'none'}."
        if not self._missing_ok:
            way = Advice(" If it may have gone by itself, pass ", Option("missing_ok", True), ".")
            raise NotFoundError(message + way)
        return [pool.finding(FindingCode.NODE_ABSENT, message)]

    async def _refuse_stranger(self, name: str) -> None:
        pool = self.pool
        if machine_named(name, pool.stopped, self.nodes):
            raise InvalidInputError(f"{name} is stopped, and no longer counts in {pool.id}.")
        if other := pool_with(name, await read_every_pool(pool.cluster), self.nodes):
            raise InvalidInputError(
                f"{name} is a node of {other.state.spec.name} ({other.id}), not of {pool.id}."
            )
        if any(node.ready and name in names_of(None, node) for node in self.nodes):
            raise InvalidInputError(f"{name} is a node of no pool that can be listed.")

    def _was_just_removed(self, name: str, log: Log) -> bool:
        since = self.pool.ctx.clock.time() - _NAME_IS_OURS_FOR
        return any(name in each.names and each.at > since for each in log.removed)

    def _exists(self, named: NamedMachine) -> bool:
        return bool(machines_for([named], self.pool.machines, self.nodes))

    def _claim(self, log: Log) -> Log:
        """Return the log with this call's job, which takes up an unfinished one."""
        pool = self.pool
        is_held = is_in(pool.state, [Phase.REMOVING])
        if log.job and not is_held and self._takes_back(log.job):
            log, is_held = replace(log, job=replace(log.job, found_in=self._found_in())), True
        if log.job and not is_held:  # A job ends with its record, which any verb may take.
            gone = [each for each in log.job.machines if not self._exists(each)]
            log = replace(log.without(gone, pool.ctx.clock.time()), job=None)
        job = log.job or self._new_job()
        self._refuse_rival([m for m in job.machines if self._exists(m) and not self._names_it(m)])
        fresh = list(self._fresh(log, job.machines))
        return replace(log, job=self._taken_up(job, fresh)) if fresh or is_held else log

    def _takes_back(self, job: Job) -> bool:
        """Whether another verb has only begun to undo it. A new job would buy successors again."""
        state = self.pool.state
        if not (job.batch and self._replaces and is_in(state, _INTERRUPTIONS)):
            return False
        added = state.sizing.size - job.size
        is_as_left = 0 < added <= len(job.under_way) + len(job.batch.spares)
        return job.replaces and is_as_left and all(map(self._names_it, job.machines))

    def _new_job(self) -> Job:
        return Job(self.pool.state.sizing.size, self._replaces, self._found_in(), [])

    def _found_in(self) -> str:
        record = self.pool.standing_record
        return record.phase if record and record.phase in (Phase.PARKING, Phase.PARKED) else ""

    def _taken_up(self, job: Job, fresh: Sequence[NamedMachine]) -> Job:
        """Return it with these machines too, and as this call's verb."""
        machines = [*job.machines, *fresh]
        if not (left := self.active(machines)):
            return replace(job, machines=machines)
        with_them = job.size + (0 if job.replaces else len(self.active(job.machines)))
        size = with_them - (0 if self._replaces else len(left))
        return replace(job, size=size, replaces=self._replaces, machines=machines)

    def _names_it(self, machine: NamedMachine) -> bool:
        return not set(machine.names).isdisjoint(self._names)

    def _fresh(self, log: Log, known: Sequence[NamedMachine]) -> Iterator[NamedMachine]:
        taken = {name for each in known for name in each.names}
        for name in self._names:
            machine = machine_named(name, self.pool.machines, self.nodes)
            if machine and name not in taken and not self._was_just_removed(name, log):
                node = next(iter(nodes_of([machine], self.nodes)), None)
                taken |= (names := names_of(machine, node))
                identity = (node.name, node.uid, node.boot_id) if node else ("", "", "")
                yield NamedMachine(machine.id, *identity, zone_of(machine, node), sorted(names))

    def _refuse_rival(self, others: Sequence[NamedMachine]) -> None:
        """Two jobs would take each other's successors, and release the pool under each other."""
        if others:
            names = listed(each.title for each in others)
            message = f"Another call has begun to remove {names} from {self.pool.id}."
            fix = Advice("Let it finish, name those too, or call ", Verb("restore"), " to end it.")
            finding = self.pool.finding(FindingCode.OTHER_CALL, message, fix, blocking=True)
            raise BlockedError(message, findings=[finding], retryable=True)

    # Running

    async def run(self, remove_batches: Callable[[], Task[None]]) -> None:
        """Hold the pool, have the machines removed, and release it."""
        pool = self.pool
        if self.job and pool.busy:  # That may be an earlier step's record, on its way.
            await pool.reconcile()
        while self.job:
            self.job = (await self._log.update(self._claim, rereads_pool=True)).job
            if self.job:
                break
            # The machines have gone since the plan: by a twin's doing, or with their pool.
            accept(pool.ctx, Plan(findings=tuple(await self.read())))
        if self.job is None:
            return
        self._claimed, pool.keeps_pause = self.job.machines, pool.is_paused_by_drain
        try:
            await acquire_record(pool, (Phase.REMOVING,), store=bool(self._claimed))
            if self._claimed:  # Else an earlier call may have put the bounds back.
                await pool.reconcile(lambda: changes.stop_growth(pool))
                await remove_batches()
            await self._release()
        except BlockedError as error:
            if not (is_blocked_by(error, FindingCode.OPPOSITE_CALL) and await self._is_over()):
                raise
        await self._log.update(lambda log: log if _has_work(log) else replace(log, job=None))

    async def next_batch(
        self, most: int | None, same_zone: Callable[[list[NamedMachine]], Task[list[str]]] | None
    ) -> Job | None:
        """Return the job with a batch under way, or None if no machine is left."""
        while True:
            job = self._if_still_ours(await self._log.read())
            if not job.machines:
                return None
            await self.pool.refresh()
            self.nodes = await list_nodes(self.pool.ctx, self.pool.cluster.kube)
            if not (more := [m for m in self._due(job, most) if m not in job.under_way]):
                return job
            begun = self._with_batch(job, more, await same_zone(more) if same_zone else [])
            await self._log.update(partial(_swapping, job, begun))

    async def note_spares(self, ids: Collection[str]) -> Job:
        def edit(log: Log) -> Log:
            job = self._if_still_ours(log)
            batch = job.batch and replace(job.batch, spares=sorted({*job.batch.spares, *ids}))
            return replace(log, job=replace(job, batch=batch))

        return self._if_still_ours(await self._log.update(edit))

    async def end_batch(self, gone: Sequence[NamedMachine], spares: Collection[str] = ()) -> None:
        """It stays under way if a twin has noted spares besides these, which have yet to go."""

        def edit(log: Log) -> Log:
            if self._replaces and log.job and log.job.batch and {*log.job.batch.spares} - {*spares}:
                return log
            left = log.job.machines if log.job else ()
            return log.without([m for m in gone if m in left], self.pool.ctx.clock.time())

        await self._log.update(edit)

    def _if_still_ours(self, log: Log) -> Job:
        """A later call may have named other machines, or used the other verb."""
        job, message = log.job, f"Another call has taken over the removal from {self.pool.id}."
        if job and all(m in self._claimed and job.replaces == self._replaces for m in job.machines):
            self.job = job
            return job
        fix = "Let that call finish, and then repeat this one."
        finding = self.pool.finding(FindingCode.OPPOSITE_CALL, message, fix, blocking=True)
        raise BlockedError(message, findings=[finding])

    def _due(self, job: Job, most: int | None) -> list[NamedMachine]:
        """Dead nodes go first, and together: their pods may hold the others' budgets shut."""
        ready = {node.uid for node in self.nodes if node.ready}
        dead = [each for each in self.active(job.machines) if each.uid not in ready]
        return job.machines if most is None else dead or job.under_way or job.machines[:most]

    def _with_batch(self, job: Job, more: Sequence[NamedMachine], same_zone: list[str]) -> Job:
        pool, batch = self.pool, job.batch
        if batch is None:  # An autoscaler may have moved the size until it was paused.
            leaving = 0 if job.replaces else len(self.active(job.machines))
            job = replace(job, size=max(pool.state.sizing.size - leaving, 0))
        if not (batch and job.under_way):
            batch = Batch([], [], [digest(machine.id) for machine in pool.active], [])
        ids = [*batch.ids, *(each.id for each in more)]
        return replace(job, batch=replace(batch, ids=ids, same_zone=[*batch.same_zone, *same_zone]))

    async def _release(self) -> None:
        pool, job = self.pool, self.job
        assert job

        async def set_size() -> Change | None:
            """Never below the machines that it has: the cloud would choose which go."""
            await pool.list_machines()
            size = max(job.size, len(pool.active))
            is_due = size != pool.state.sizing.size
            return await changes.resize(pool, Sizing(size)) if is_due else None

        record = pool.record or record_to_keep(pool.state, pool.capabilities)
        if not (record.autoscaling and record.autoscaling == pool.state.sizing.autoscaling):
            await pool.reconcile(set_size)
        if job.found_in:
            await pool.reconcile(lambda: changes.stop_growth(pool))
            pool.owned_phases = (Phase.REMOVING, phase := Phase(job.found_in))
            await pool.reconcile(lambda: changes.set_record(pool, replace(record, phase=phase)))
        else:
            await release_pool(
                pool, lambda: replace(sizing_of(record), size=pool.state.sizing.size)
            )

    async def _is_over(self) -> bool:
        """Whether its machines are gone, and a twin or a later call has seen to the rest."""
        pool = self.pool
        pool.owned_phases = ()
        await pool.refresh()
        self.nodes = await list_nodes(pool.ctx, pool.cluster.kube)
        log = await self._log.read()
        left = log.job.machines if log.job else []
        if any(each in left or self._exists(each) for each in self._claimed):
            return False
        return bool(left) or not is_in(pool.state, [Phase.REMOVING])


def _swapping(old: Job, new: Job, log: Log) -> Log:
    return replace(log, job=new) if log.job == old else log


def _has_work(log: Log) -> bool:
    return bool(log.job and log.job.machines)


def _removed(pool: PoolScope, name: str) -> Finding:
    return pool.finding(FindingCode.NODE_ABSENT, f"{name} has been removed from {pool.id} already.")


def _reused(pool: PoolScope, name: str, machine: Machine, nodes: Collection[Node]) -> Finding:
    uids = [node.uid for node in nodes_of([machine], nodes)]
    message = f"{name} was removed within the last day. The machine that has its name now stays."
    fix = f"To remove that one, name it by its Node's UID{''.join(f', {uid}' for uid in uids)}."
    return pool.finding(FindingCode.NAME_REUSED, message, fix)
