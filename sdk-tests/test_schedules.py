"""Schedules that fire, through kills too, and the `schedules` sub-client."""

import pytest

from harness.program import SHORT_TTL, SdkError
from harness.sdks import ALL, WITH_SEARCH, each
from harness.server import decode
from harness.waiting import now_ms, wait_for, wait_until

NAME = "ticks"
EVERY_SECOND = "* * * * * *"
NEW_YEAR = "0 0 1 1 *"


def firings(server, **filters):
    return server.promises(tags={"resonate:schedule": NAME}, **filters)


def begin(program, server):
    """Return the firings that have ended, once there is one."""
    program.do("schedule", id=NAME, cron=EVERY_SECOND, func="tick", args=["tock"])
    return wait_for("a firing to end", lambda: firings(server, state="resolved"))


def end(program, server):
    """Let the schedule fire once more, delete it, and check that no second went without its run."""
    now = now_ms()
    wait_for("one more firing", lambda: any(p["createdAt"] > now for p in firings(server).values()))
    program.do("schedule_delete", id=NAME)
    # A firing could follow the deletion only at its next due time.
    deleted = now_ms()
    wait_until(deleted + 1100)
    wait_for("every firing to end", lambda: not firings(server, state="pending"))

    fired = firings(server)
    times = [promise["createdAt"] for promise in fired.values()]
    assert times == list(range(times[0], times[-1] + 1, 1000))
    assert times[0] % 1000 == 0
    assert times[-1] <= deleted
    for id, promise in fired.items():
        assert id.endswith(str(promise["createdAt"]))
        assert (promise["state"], decode(promise["value"])) == ("resolved", "tock")
    return list(fired)


@each(ALL)
def test_a_schedule_runs_its_function_once_at_each_time(program, server, world):
    begin(program, server)

    assert end(program, server) == sorted(world.effects())


@each(ALL)
def test_a_new_worker_runs_what_fired_without_one(sdk, launch, server, world):
    doomed = launch(sdk, server, ttl=SHORT_TTL)
    ended = begin(doomed, server)

    doomed.kill()
    seen = len(world.effects())
    wait_for("two firings without a worker", lambda: len(firings(server, state="pending")) >= 2)
    fired = end(launch(sdk, server), server)

    assert set(world.effects()) == set(fired)
    assert not set(world.effects()[seen:]) & set(ended)


@each(ALL)
def test_a_new_server_makes_up_the_times_that_it_missed(sdk, launch, server, world):
    # A firing may be under way at the kill. Then only the end of its lease frees it.
    program = launch(sdk, server, ttl=SHORT_TTL)
    ended = begin(program, server)

    server.kill()
    seen = len(world.effects())
    wait_until(now_ms() + 2000)
    server.start()
    fired = end(program, server)

    assert set(world.effects()) == set(fired)
    assert not set(world.effects()[seen:]) & set(ended)


def create(program, id, cron=NEW_YEAR, **tags):
    return program.do(
        "schedule_create", id=id, cron=cron, template="{{.id}}-{{.timestamp}}", tags=tags
    )


@each(ALL)
def test_a_schedule_is_created_once_and_deleted_once(program, server):
    assert create(program, "année") == NEW_YEAR
    assert create(program, "année", "0 0 2 2 *") == NEW_YEAR
    assert program.do("schedule_get", id="année") == NEW_YEAR
    assert server.ask("schedule.get", id="année")["schedule"]["nextRunAt"] > now_ms()

    program.do("schedule_delete", id="année")

    for command in ("schedule_get", "schedule_delete"):
        with pytest.raises(SdkError):
            program.do(command, id="année")
    with pytest.raises(SdkError, match="400"):
        create(program, "bad", "every day")
    assert server.ask("schedule.search")["schedules"] == []


@each(WITH_SEARCH)
def test_a_search_filters_and_comes_in_pages(program, server):
    for id in "cab":
        create(program, id, colour="red")
    create(program, "a2", colour="blue")

    def search(cursor):
        return program.do("schedule_search", tags={"colour": "red"}, limit=2, cursor=cursor)

    first = search(None)
    assert first["ids"] == ["a", "b"]
    assert search(first["cursor"]) == {"ids": ["c"], "cursor": None}
    assert len(server.ask("schedule.search")["schedules"]) == 4
