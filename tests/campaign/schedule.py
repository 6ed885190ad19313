"""One run: a scene, a call under faults, and one more call once they have stopped."""

import json
import math
import random
import traceback
from dataclasses import dataclass, field
from typing import Self

from nodepools import NodePoolError, NotFoundError, PartialFailureError, RecreatedError
from tests.campaign import mishaps
from tests.campaign.caller import Caller, Killed
from tests.campaign.leaks import Leaks
from tests.campaign.oracle import Oracle, Violation
from tests.campaign.scenarios import RESTORE, SCENARIOS, set_scene
from tests.campaign.world import World
from tests.inside import inside
from tests.support.callers import side_by_side

_HANG = 30


@dataclass(frozen=True)
class Seed:
    """`gke/delete/17` draws faults from 17. `gke/delete/kill17` only dies after request 17."""

    cloud: str
    scenario: str
    number: int
    kill: bool = False

    @classmethod
    def parse(cls, text) -> Self:
        cloud, scenario, number = text.split("/")
        if scenario not in SCENARIOS or cloud not in SCENARIOS[scenario].clouds:
            raise ValueError(text)
        return cls(cloud, scenario, int(number.removeprefix("kill")), number.startswith("kill"))

    def __str__(self):
        return f"{self.cloud}/{self.scenario}/{'kill' * self.kill}{self.number}"


@dataclass
class Outcome:
    seed: Seed
    violation: str = ""
    promise: str = ""
    happened: list[str] = field(default_factory=list)
    """The faults that came to pass, as opposed to those drawn for after the call's end."""
    story: list[str] = field(default_factory=list)


def run(seed) -> Outcome:
    # A sweep keeps one scene, so that its Nth request is the same one in every run.
    dice = random.Random(f"{seed.cloud}/{seed.scenario}" if seed.kill else str(seed))
    world = World(seed.cloud, dice)
    outcome = Outcome(seed, story=world.story)
    with world.box:
        try:
            _Schedule(seed, world, outcome.happened).play()
        except Violation as violation:
            outcome.violation, outcome.promise = str(violation), violation.promise
        outcome.happened += {e.fault for gateway in world.gateways for e in gateway.log if e.fault}
    return outcome


class _Schedule:
    def __init__(self, seed, world, happened):
        self._seed, self._world, self._happened = seed, world, happened
        self._scenario = SCENARIOS[seed.scenario]
        set_scene(world, self._scenario)
        self._cluster_id = world.box.cluster_id
        self._oracle = Oracle(world, self._scenario)
        self._leaks = Leaks(world)
        self._agenda = [] if seed.kill else self._draw_mishaps()
        self._recreates = any(mishap in mishaps.RECREATIONS for _, mishap in self._agenda)

    def play(self):
        dice, seed = self._world.dice, self._seed
        callers = [self._caller() for _ in range(1 if seed.kill or dice.random() < 0.75 else 2)]
        first = callers[0]
        first.before_request = self._let_mishaps_happen
        if seed.kill:
            first.lifespan = seed.number
        elif dice.random() < 0.2:
            first.lifespan = first.requests + dice.randint(1, self._scenario.latest_mishap)
        self._happened += ["twin"] * (len(callers) - 1)
        with self._leaks.watching():
            calls = [self._under_faults(caller, is_twin=caller is not first) for caller in callers]
            for call in side_by_side(self._world.timeline, *calls):
                call.result()
        self._oracle.check_state()
        with self._leaks.watching():
            self._finish(first)
        self._oracle.check_state()

    def _draw_mishaps(self):
        dice = self._world.dice
        drawn = dice.choices([*mishaps.WEIGHTS], mishaps.WEIGHTS.values(), k=dice.randint(1, 5))
        if mishaps.serve_stale_reads in drawn:
            # A read from before a pool was recreated vouches for a write to its successor.
            drawn = [mishap for mishap in drawn if mishap not in mishaps.RECREATIONS]
        # With no spare, the app would move to the successor, and the cluster would not be asleep.
        if self._scenario.by_name or not self._scenario.has_spare:
            drawn = [mishap for mishap in drawn if mishap is not mishaps.recreate_pool]
        moments = sorted(int(self._scenario.latest_mishap * dice.random() ** 1.5) for _ in drawn)
        return list(zip(moments, drawn, strict=True))

    def _let_mishaps_happen(self, requests):
        while self._agenda and self._agenda[0][0] <= requests:
            _, mishap = self._agenda.pop(0)
            self._world.tell(mishap.__name__)
            self._happened.append(mishap.__name__)
            mishap(self._world)

    def _caller(self):
        caller = Caller(self._world, self._cluster_id)
        if self._recreates:  # Only a handle that has seen the first can know the second from it.
            for handle in (caller.cluster, *caller.pools.values()):
                handle.describe()
            caller.requests = 0
        return caller

    def _under_faults(self, caller, *, is_twin):
        world, dice = self._world, self._world.dice
        timeout = 3600 if self._seed.kill else dice.choice([45, 150, 900, 900])
        steps = 0 if self._seed.kill or dice.random() < 0.85 else dice.randint(1, 8)
        delay = dice.choice([0, 0.3, 20, 70]) * is_twin

        def call():
            world.timeline.advance(delay)
            try:
                for _ in range(steps):
                    self._call(caller, self._scenario, timeout=timeout, wait=False)
                    world.timeline.advance(30)
                self._call(caller, self._scenario, timeout=timeout)
            except Killed:
                world.tell("killed")
                self._happened.append("killed")

        return call

    def _finish(self, first):
        world, scenario = self._world, self._scenario
        world.box.heal()
        for gateway in world.gateways:
            gateway.injections.clear()
        for pool in world.node_pools:
            pool.switches.stop_meddling()
        self._agenda.clear()
        doomed = "fail_an_operation" in self._happened  # That fault lasts until it has failed.
        world.timeline.advance(1200 if doomed else world.dice.choice([0, 0, 200]))
        if world.emulator.cluster_exists:
            inside(world.box).kubernetes.start()
        first.lifespan = math.inf
        caller = first if self._recreates else self._caller()
        if self._goes_back():
            world.timeline.advance(300)  # What the cloud has accepted takes its course.
            self._oracle.restoring = not scenario.way_back
            scenario = scenario.undo or scenario.way_back or RESTORE
        world.tell("the faults have stopped")
        self._see_through(caller, scenario)
        if scenario.undo and not world.disrupted:
            self._oracle.check_state()
            self._oracle.restoring = True
            self._see_through(caller, scenario.undo)
        if not world.disrupted:
            self._oracle.check_settings_are_back()

    def _goes_back(self):
        scenario, seed = self._scenario, self._seed
        world = self._world
        is_barred = any("Launch" in s.get("suspended", ()) for s in world.first_settings.values())
        has_way = scenario.undo or (scenario.way_back and not (world.deletes_sent or is_barred))
        if has_way and seed.kill:  # A sweep's dice fall the same way in every run.
            return seed.number % 2 == 0
        return (scenario.undone_by_restore or has_way) and world.dice.random() < 0.4

    def _see_through(self, caller, scenario):
        world = self._world
        error = self._call(caller, scenario, timeout=3600)
        if error and (name := self._stillborn(error)):
            self._happened.append("failed creation, deleted as advised")
            caller.cluster.pool(name).delete(progress=False)
            error = self._call(caller, scenario, timeout=3600)
        if self._recreates and error and "cannot say whether it was recreated" in str(error):
            self._happened.append("recreation in doubt, refused")  # The cloud's pools have no id.
        elif error and self._names_an_orphan(error):
            self._happened.append("group outlived its cluster, refused")  # It is not gone.
        elif error and (scenario.accepts_absence or not (world.disrupted and _is_absence(error))):
            raise Violation("cannot finish", error)

    def _names_an_orphan(self, error):
        if isinstance(error, PartialFailureError):
            errors = [each.error for each in error.results.values() if each.error]
            return any(map(self._names_an_orphan, errors))
        pools = self._world.emulator.pools.values()  # A handle that saw none goes by the name.
        orphans = [
            (f"{self._cluster_id}/{p.name}",) for p in pools if getattr(p, "orphaned", False)
        ]
        return any(f.code == "left-running" and f.objects in orphans for f in error.findings)

    def _stillborn(self, error):
        """No cloud mends a pool whose creation failed, and we never delete one unasked."""
        broken = [each.objects for each in error.findings if each.code == "pool-broken"]
        made = ("green", "blue-2", "blue2") if "fail_an_operation" in self._happened else ()
        return next((name for name in made if broken == [(f"{self._cluster_id}/{name}",)]), None)

    def _call(self, caller, scenario, *, timeout, wait=True):
        world, say = self._world, self._leaks.output.append
        deadline = world.timeline.monotonic() + timeout
        logged = [(gateway.log, len(gateway.log)) for gateway in world.gateways]

        def listen(event):
            say(repr(event))
            world.tell(f"  {event}")

        world.tell(f"call with timeout={timeout}, wait={wait}")
        error = None
        try:
            answer = scenario.call(
                caller, timeout=timeout, wait=wait, on_event=listen, progress=False
            )
        except NodePoolError as failure:
            answer = error = failure
            say("".join(traceback.format_exception(error)))
        except Exception as escaped:
            raise Violation("foreign exception", traceback.format_exc()) from escaped
        world.tell(f"{type(answer).__name__}: {error or ''}")
        say(f"{answer!r} {caller.cluster!r} {json.dumps(answer.to_dict())}")
        if getattr(answer, "done", False) and (scenario.accepts_absence or not world.disrupted):
            self._oracle.check_success(scenario.achieved)
        if scenario is not SCENARIOS["reads"]:  # Which is several calls.
            self._check_deadline(caller, deadline, [each for log, n in logged for each in log[n:]])
        return error

    def _check_deadline(self, caller, deadline, exchanges):
        timeline = self._world.timeline
        # Virtual time oversleeps by a tick, and cannot cut a hang short.
        slack = timeline.tick + 1 + _HANG * sum(each.fault == "hang" for each in exchanges)
        if caller.last_request_at > deadline or timeline.monotonic() > deadline + slack:
            raise Violation("deadline missed", f"by {timeline.monotonic() - deadline:.0f} s")


def _is_absence(error):
    if isinstance(error, PartialFailureError):
        return all(_is_absence(each.error) for each in error.results.values() if each.error)
    return isinstance(error, NotFoundError | RecreatedError)
