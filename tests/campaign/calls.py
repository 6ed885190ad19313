"""Makes one call, and has the oracle judge how it ended."""

import asyncio
import json
import traceback

from nodepools import NodePoolError, run_async
from nodepools.events import Noticed
from tests.campaign.violation import Violation


class Calls:
    def __init__(self, world, oracle, leaks):
        self._world, self._oracle, self._say = world, oracle, leaks.output.append

    def make(self, caller, scenario, *, timeout, wait=True):
        """Return its error, if it has one."""
        world = self._world
        call = caller.begin(scenario, timeout)
        world.tell(f"call {call.number} on {scenario.pools}, with timeout={timeout}, wait={wait}")
        try:
            return self._judge(caller, call, timeout=timeout, wait=wait)
        except Violation as violation:
            world.tell(f"VIOLATION in call {call.number}: {violation.promise}")
            raise

    def _judge(self, caller, call, **options):
        world, oracle = self._world, self._oracle
        try:
            answer = self._answer(caller, call, **options)
            error = answer if isinstance(answer, NodePoolError) else None
            with world.timeline.lock:
                world.tell(f"call {call.number} ends with {type(answer).__name__}: {error or ''}")
                oracle.check_deadline(call)
                call.is_done = getattr(answer, "done", False)
                if call.is_done:
                    oracle.check_success(call)
        finally:
            call.is_over, call.due_at = True, min(call.due_at, world.now)
            if not world.is_real or world.cloud == "ack":  # Its SDK's requests cannot be cut.
                caller.let_requests_end()
        oracle.check_changes(call, answer)
        data = answer.to_dict() if hasattr(answer, "to_dict") else None
        self._say(f"{answer!r} {caller.cluster!r} {json.dumps(data)}")
        return error

    def _answer(self, caller, call, **options):
        world, scenario = self._world, call.scenario

        def listen(event):
            self._say(repr(event))
            world.tell(f"  {call.number}: {event}")
            if isinstance(event, Noticed):
                call.findings.append(event.finding)

        handles = [caller.pools[name] for name in scenario.pools]
        options |= {"cancel": call.cancel, "on_event": listen, "progress": False}
        try:
            if world.is_real and call.number % 2:
                return asyncio.run(run_async(scenario.call, caller, handles, **options))
            return scenario.call(caller, handles, **options)
        except NodePoolError as error:
            self._say("".join(traceback.format_exception(error)))
            return error
        except Exception as escaped:
            raise Violation("foreign exception", traceback.format_exc()) from escaped
