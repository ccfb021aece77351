"""Each kind of run: undisturbed, with its worker killed, and with the server killed."""

import pytest

from harness.program import SHORT_TTL
from scenarios import SCENARIOS

pytestmark = pytest.mark.parametrize(
    ("scenario", "sdk"),
    [(scenario, sdk) for scenario in SCENARIOS for sdk in scenario.sdks],
    ids=str,
)


def assert_nothing_was_lost(before, after):
    for id, promise in before.items():
        outcome = ("state", "value") if promise["state"] == "pending" else ()
        assert all(after[id][key] == promise[key] for key in promise if key not in outcome), id
    assert {promise["state"] for promise in after.values()} <= {"resolved", "rejected"}


def test_each_step_runs_once(scenario, program, server, world):
    outcome = scenario.start_and_stop_in_the_middle(program, server, world)

    assert scenario.finish(outcome, program, server, world) == scenario.result
    assert sorted(world.effects()) == sorted(
        scenario.durable + scenario.unfinished + scenario.later
    )


def test_a_new_worker_repeats_only_the_unfinished_call(scenario, sdk, launch, server, world):
    doomed = launch(sdk, server, ttl=SHORT_TTL)
    scenario.start_and_stop_in_the_middle(doomed, server, world)
    records = server.promises()

    doomed.kill()
    seen = len(world.effects())
    heir = launch(sdk, server)
    outcome = scenario.start(heir)

    assert scenario.finish(outcome, heir, server, world) == scenario.result
    assert sorted(world.effects()[seen:]) == sorted(scenario.unfinished + scenario.later)
    assert_nothing_was_lost(records, server.promises())


def test_a_new_server_repeats_nothing(scenario, program, server, world):
    outcome = scenario.start_and_stop_in_the_middle(program, server, world)
    records = server.promises()

    server.kill()
    server.start()

    # The lease and the client's listener both date from before the kill.
    assert scenario.finish(outcome, program, server, world) == scenario.result
    assert sorted(world.effects()) == sorted(
        scenario.durable + scenario.unfinished + scenario.later
    )
    assert_nothing_was_lost(records, server.promises())
