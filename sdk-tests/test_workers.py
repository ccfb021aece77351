"""Which worker gets the work, and for how long it keeps it."""

import itertools
import signal

import pytest

from harness.outage import outage
from harness.program import SHORT_TTL, SdkError
from harness.sdks import ALL, POLYGLOT, PYTHON, each
from harness.waiting import PATIENCE, now_ms, wait_for, wait_until
from scenarios import ID


@each(ALL)
def test_work_waits_for_a_worker_of_its_group(sdk, launch, server):
    caller = launch(sdk, server, name="caller")
    outcome = caller.start("run", ID, "relay", "gpu", "whoami", [])
    server.wait_for_task(ID, "suspended")

    launch(sdk, server, name="specialist", group="gpu")

    # Each worker knows its name through a dependency.
    assert outcome.result(PATIENCE) == "specialist"
    assert caller.rpc("near", "whoami") == "caller"


@each(ALL)
def test_work_leaves_a_worker_that_lacks_the_function(sdk, launch, server):
    outcome = launch(sdk, server, empty=True).start("rpc", ID, "whoami")
    wait_for("the worker to try", lambda: server.task(ID)["version"] > 0)

    launch(sdk, server, name="able")

    assert outcome.result(PATIENCE) == "able"


@pytest.mark.parametrize(("caller", "callee"), list(itertools.permutations(POLYGLOT, 2)), ids=str)
def test_one_sdk_calls_another(caller, callee, launch, server):
    launch(callee, server, group="far")
    program = launch(caller, server)

    assert program.run(ID, "relay", "far", "fan_out", [["é"], []]) == ["É", "JOIN"]
    with pytest.raises(SdkError, match=r"^declined$"):
        program.run("failing", "relay", "far", "fail_local", ["declined"])


@each(ALL)
def test_heartbeats_keep_a_step_that_outlasts_the_lease(sdk, launch, server, world):
    ttl = 4000
    world.hold("slow")
    outcome = launch(sdk, server, ttl=ttl).start("rpc", ID, "chain_local", ["slow"])
    world.wait_for("slow")

    wait_until(now_ms() + ttl * 1.5)

    assert server.task(ID)["version"] == 1
    world.release("slow")
    assert outcome.result(PATIENCE) == ["SLOW"]
    assert world.effects() == ["slow"]


@each(ALL)
@pytest.mark.parametrize("relief", ["early", "late"])
def test_a_frozen_worker_loses_its_task_and_cannot_go_on_with_it(
    relief, sdk, launch, server, world
):
    world.hold("b")
    frozen = launch(sdk, server, ttl=SHORT_TTL)
    outcome = frozen.start("rpc", ID, "chain_local", ["a", "b", "c"])
    world.wait_for("b")
    if relief == "early":
        launch(sdk, server).run("warm-up", "echo", 1)

    # Its stream stays open, so the server must learn to pass it over.
    frozen.popen.send_signal(signal.SIGSTOP)
    seen = len(world.effects())
    if relief == "late":
        server.wait_for_task(ID, "pending")
        launch(sdk, server)
    wait_for("another worker to take over", lambda: world.effects()[seen:] == ["b"])
    frozen.popen.send_signal(signal.SIGCONT)
    world.release("b")

    assert outcome.result(PATIENCE) == ["A", "B", "C"]
    assert frozen.run("next", "chain_local", ["d"]) == ["D"]
    assert world.effects()[seen:] == ["b", "c", "d"]


@each(ALL)
def test_a_step_may_end_while_the_server_is_down(sdk, launch, server, world):
    world.hold("b")
    program = launch(sdk, server, ttl=SHORT_TTL)
    program.start("rpc", ID, "chain_local", ["a", "b", "c"])
    world.wait_for("b")

    server.kill()
    seen = len(world.effects())
    with outage(server.port) as requests:
        world.release("b")
        # Python sends the result again and again. The others give the task up.
        last_try = "task.fence" if sdk is PYTHON else "task.release"
        wait_for(last_try, lambda: last_try in requests)
    server.start()

    assert program.get(ID) == ["A", "B", "C"]
    # Python too runs the step again if its lease ends before its next try.
    allowed = [["b", "c"], ["c"]] if sdk is PYTHON else [["b", "c"]]
    assert world.effects()[seen:] in allowed
