"""One run: a scene, calls under faults, and one more call once those have stopped."""

import random
import traceback
from dataclasses import dataclass, field
from typing import Self

from tests.campaign import mishaps, topology
from tests.campaign.aftermath import Aftermath, add_nodes, lacks_room
from tests.campaign.caller import Caller, Killed, tapped_wire
from tests.campaign.calls import Calls
from tests.campaign.leaks import Leaks
from tests.campaign.oracle import Oracle
from tests.campaign.scenarios import SCENARIOS
from tests.campaign.scene import set_scene
from tests.campaign.violation import Violation
from tests.campaign.world import World
from tests.support.callers import side_by_side

DRAWN, KILL, REAL = "", "kill", "real"


@dataclass(frozen=True)
class Seed:
    """`gke/delete/17` draws all from 17, and `gke/delete/real17` does so on the real clock.

    `gke/delete/kill17` has no fault but a death after request 17.
    """

    cloud: str
    scenario: str
    number: int
    mode: str = DRAWN

    @classmethod
    def parse(cls, text) -> Self:
        cloud, scenario, last = text.split("/")
        mode = last.rstrip("0123456789")
        if scenario not in SCENARIOS or cloud not in SCENARIOS[scenario].clouds:
            raise ValueError(text)
        if mode not in (DRAWN, KILL, REAL):
            raise ValueError(text)
        return cls(cloud, scenario, int(last.removeprefix(mode)), mode)

    def __str__(self):
        return f"{self.cloud}/{self.scenario}/{self.mode}{self.number}"


@dataclass
class Outcome:
    seed: Seed
    violation: str = ""
    promise: str = ""
    happened: list[str] = field(default_factory=list)
    story: list[str] = field(default_factory=list)


def run(seed) -> Outcome:
    # A sweep keeps one scene, so that its Nth request is the same one in every run.
    dice = random.Random(f"{seed.cloud}/{seed.scenario}" if seed.mode == KILL else str(seed))
    world = World(seed.cloud, dice, is_real=seed.mode == REAL)
    outcome = Outcome(seed, happened=world.happened, story=world.story)
    with world.box, tapped_wire(), topology.enforced():
        try:
            _Schedule(seed, world).play()
        except Violation as violation:
            outcome.violation, outcome.promise = str(violation), violation.promise
        except Exception:  # The other schedules can still be run.
            outcome.violation, outcome.promise = traceback.format_exc(), "the campaign failed"
        outcome.happened += {e.fault for gateway in world.gateways for e in gateway.log if e.fault}
    return outcome


class _Schedule:
    def __init__(self, seed, world):
        self._seed, self._world, self._scenario = seed, world, SCENARIOS[seed.scenario]
        self._is_swept = seed.mode == KILL
        company = "none" if self._is_swept else world.dice.choice(["none"] * 2 + ["twin", "rival"])
        self._rival = set_scene(world, self._scenario, with_rival=company == "rival")
        self._second = self._scenario if company == "twin" else self._rival
        world.happened += ["twin"] * (company == "twin")
        self._cluster_id = world.box.cluster_id
        self._oracle, self._leaks = Oracle(world, self._scenario), Leaks(world)
        self._calls = Calls(world, self._oracle, self._leaks)
        self._horizon = self._scenario.latest_mishap * world.dice.choice([1, 1, 3])
        self._agenda = [] if self._is_swept else self._draw_mishaps()
        self._recreates = any(mishap in mishaps.RECREATIONS for _, mishap in self._agenda)

    def play(self):
        world, dice = self._world, self._world.dice
        world.first_caller = first = self._caller()
        callers = [(first, self._scenario, 0)]
        if self._second:
            callers.append((self._caller(), self._second, dice.choice([0, 0.3, 20, 70])))
        first.before_request = self._let_mishaps_happen
        if self._is_swept:
            first.lifespan = self._seed.number
        elif dice.random() < 0.2:
            first.lifespan = dice.randint(1, self._horizon)
        world.timeline.slow_answers = True  # So that requests overlap on virtual time too.
        world.box.after(0, world.autoscaler.scan)
        with self._leaks.watching():
            for call in side_by_side(world.timeline, *(self._under_faults(*c) for c in callers)):
                call.result()
        self._oracle.check_state()
        self._agenda.clear()
        first.restart(keep_handles=self._recreates)
        with self._leaks.watching():
            aftermath = Aftermath(world, self._oracle, self._calls, first, self._recreates)
            aftermath.finish(self._scenario, self._rival, goes_back=self._goes_back())
        self._oracle.check_state()

    def _draw_mishaps(self):
        dice, scenario = self._world.dice, self._scenario
        drawn = dice.choices([*mishaps.WEIGHTS], mishaps.WEIGHTS.values(), k=dice.randint(1, 5))
        if mishaps.serve_stale_reads in drawn:
            # A read from before a pool was recreated vouches for a write to its successor.
            drawn = [mishap for mishap in drawn if mishap not in mishaps.RECREATIONS]
        # With no spare, the apps would move to the successor, and the cluster would not be asleep.
        if scenario.by_name or not scenario.has_spare:
            drawn = [mishap for mishap in drawn if mishap is not mishaps.recreate_pool]
        moments = sorted(int(self._horizon * dice.random() ** 1.5) for _ in drawn)
        return list(zip(moments, drawn, strict=True))

    def _let_mishaps_happen(self, requests):
        world = self._world
        while self._agenda and self._agenda[0][0] <= requests:
            _, mishap = self._agenda.pop(0)
            world.tell(mishap.__name__)
            world.happened.append(mishap.__name__)
            world.stirred_at = world.now
            mishap(world)

    def _caller(self):
        caller = Caller(self._world, self._cluster_id)
        if self._recreates:  # Only a handle that has seen the first can know the second from it.
            for handle in (caller.cluster, *caller.pools.values()):
                handle.describe()
            caller.requests = 0
        return caller

    def _under_faults(self, caller, scenario, delay):
        world, dice = self._world, self._world.dice
        steps = 0 if self._is_swept or dice.random() < 0.85 else dice.randint(1, 12)
        tries = 1 if steps else dice.choice([1, 2, 3])
        timeouts = [world.seconds(dice.choice([45, 150, 900, 900])) for _ in range(tries)]

        def call():
            world.timeline.advance(world.seconds(delay))
            for timeout in [3600] if self._is_swept else timeouts:
                try:
                    if not (error := self._try(caller, scenario, steps, timeout)):
                        return
                    if lacks_room(error) and caller is world.first_caller and not self._is_swept:
                        add_nodes(world, 3)
                except Killed:
                    world.tell("killed")
                    world.happened.append("killed")
                    caller.restart(keep_handles=self._recreates)

        return call

    def _try(self, caller, scenario, steps, timeout):
        for _ in range(steps):
            self._calls.make(caller, scenario, timeout=timeout, wait=False)
            self._world.timeline.advance(self._world.seconds(30))
        return self._calls.make(caller, scenario, timeout=timeout)

    def _goes_back(self):
        if self._is_swept:  # Its dice fall the same way in every run.
            return self._seed.number % 2 == 0
        return self._world.dice.random() < 0.35
