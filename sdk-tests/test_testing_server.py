"""`perdure serve --testing`, whose clock a user's own tests can move."""

from harness.sdks import ALL, each
from harness.server import Server
from harness.waiting import PATIENCE
from scenarios import DAY_MS, ID


@each(ALL)
def test_a_tick_ends_a_sleep_of_hours(sdk, launch, cleanup):
    server = cleanup.enter_context(Server("--testing"))
    outcome = launch(sdk, server).start("run", ID, "nap", DAY_MS // 2)
    server.wait_for_task(ID, "suspended")
    [timer] = server.promises(tags={"resonate:timer": "true"}).values()

    server.ask("debug.tick", time=timer["timeoutAt"])

    assert outcome.result(PATIENCE) == "AWAKE"
