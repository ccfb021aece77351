"""One run of each kind, and the point in its middle at which something is killed."""

from dataclasses import dataclass, field

from harness.sdks import ALL, WITH_RETRIES, WITH_VERSIONS
from harness.waiting import PATIENCE, wait_for

ID = "run-1"
DAY_MS = 24 * 60 * 60 * 1000


@dataclass(kw_only=True)
class Scenario:
    name: str
    sdks: list = field(default_factory=lambda: ALL)
    how: str = "rpc"
    func: str
    args: list
    options: dict = field(default_factory=dict)
    result: object
    # The effects whose results are durable in the middle.
    durable: list
    # The effects of the call that is under way there, in which the test holds the last.
    unfinished: list = field(default_factory=list)
    # The effects that follow.
    later: list

    def __str__(self):
        return self.name

    def start(self, program):
        return program.start(self.how, ID, self.func, *self.args, **self.options)

    def start_and_stop_in_the_middle(self, program, server, world):
        """Leave no request under way, since each SDK takes the loss of one differently."""
        held = self.unfinished[-1:]
        for effect in held:
            world.hold(effect)
        outcome = self.start(program)
        world.wait_for(*self.durable, *self.unfinished)

        def at_rest():
            timers = server.promises(tags={"resonate:timer": "true"})
            states = [task["state"] for id, task in server.tasks().items() if id not in timers]
            busy = [state for state in states if state not in ("suspended", "fulfilled")]
            return busy == ["acquired"] * len(held)

        wait_for("every task that is not held to suspend or finish", at_rest)
        assert not set(self.later) & set(world.effects()), "the run is past its middle"
        return outcome

    def finish(self, outcome, program, server, world):
        """Let the run go on from its middle, and return its result."""
        for effect in self.unfinished[-1:]:
            world.release(effect)
        return outcome.result(PATIENCE)


class Sleep(Scenario):
    def finish(self, outcome, program, server, world):
        result = outcome.result(PATIENCE)
        [timer] = server.promises(tags={"resonate:timer": "true"}).values()
        assert (timer["state"], timer["settledAt"]) == ("resolved", timer["timeoutAt"])
        assert server.promise(ID)["settledAt"] >= timer["timeoutAt"]
        return result


class Approval(Scenario):
    def finish(self, outcome, program, server, world):
        program.do("promise_settle", how="resolve", id=world.question(), value="approved")
        return outcome.result(PATIENCE)


class Detached(Scenario):
    def finish(self, outcome, program, server, world):
        child = outcome.result(PATIENCE)
        assert server.promise(child)["state"] == "pending"
        world.release(self.unfinished[-1])
        return program.get(child)


CHAIN = {"args": [["a", "b", "c"]], "result": ["A", "B", "C"], "unfinished": ["b"], "later": ["c"]}

SCENARIOS = [
    Scenario(name="local", how="run", func="chain_local", durable=["a"], **CHAIN),
    Scenario(name="remote", how="run", func="chain_remote", durable=["a"], **CHAIN),
    Scenario(
        name="recursion",
        func="factorial",
        args=[5],
        result=120,
        durable=["n5", "n4", "n3"],
        unfinished=["n2"],
        later=["n1"],
    ),
    Scenario(
        name="fan_out",
        func="fan_out",
        args=[["l1", "l2", "l3"], ["r1", "r2", "r3", "r4"]],
        result=["L1", "L2", "L3", "R1", "R2", "R3", "R4", "JOIN"],
        durable=["l1", "l2", "l3", "r1", "r3", "r4"],
        unfinished=["r2"],
        later=["join"],
    ),
    Sleep(
        name="sleep", func="nap", args=[4000], result="AWAKE", durable=["asleep"], later=["awake"]
    ),
    Approval(
        name="approval",
        func="approval",
        args=[DAY_MS],
        result="APPROVED",
        durable=["ask"],
        later=["approved"],
    ),
    # Attempts are counted in the worker, so a new worker begins again at the first.
    Scenario(
        name="retries",
        sdks=WITH_RETRIES,
        func="persist",
        args=[5],
        result=3,
        durable=["first"],
        unfinished=["try-1", "try-2"],
        later=["try-3", "last"],
    ),
    Scenario(
        name="saga",
        func="saga",
        args=[],
        result=["REFUND", "RELEASE"],
        durable=["reserve", "charge", "ship", "refund"],
        unfinished=["release"],
        later=[],
    ),
    Detached(name="detached", func="detach", durable=["parent", "a"], **CHAIN),
    # The worker has version 2 as well, and must not resume the run with it.
    Scenario(
        name="versions",
        sdks=WITH_VERSIONS,
        func="edition",
        args=[],
        options={"version": 1},
        result=["OLD-A", "OLD-B", "NEW"],
        durable=["old-a"],
        unfinished=["old-b"],
        later=["new"],
    ),
]
