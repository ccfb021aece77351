"""The `promises` sub-client."""

import pytest

from harness.program import SdkError
from harness.sdks import ALL, TYPESCRIPT, WITH_LISTENERS, WITH_SEARCH, each
from harness.server import decode
from harness.waiting import PATIENCE, now_ms, wait_for
from scenarios import DAY_MS

STATES = {"resolve": "resolved", "reject": "rejected", "cancel": "rejected_canceled"}


def create(program, id, param=None, lifetime=DAY_MS, **tags):
    return program.do(
        "promise_create", id=id, timeout_at=now_ms() + lifetime, param=param, tags=tags
    )


@each(ALL)
def test_a_promise_is_created_once_and_settles_once(program, server):
    for how, state in STATES.items():
        pending = {"id": how, "state": "pending", "param": {"n": "é"}, "value": None}
        assert create(program, how, {"n": "é"}) == pending
        assert create(program, how, "other") == pending

        settled = pending | {"state": state, "value": [1]}
        assert program.do("promise_settle", how=how, id=how, value=[1]) == settled
        assert program.do("promise_settle", how="resolve", id=how, value=[2]) == settled
        assert program.do("promise_get", id=how) == settled
        assert decode(server.promise(how)["value"]) == [1]


@each(ALL)
def test_a_missing_promise_is_an_error(program, server):
    _, message = server.send("promise.get", id="missing")

    for command in ("promise_get", "attach"):
        with pytest.raises(SdkError) as error:
            program.do(command, id="missing")
        assert message in str(error.value)
    with pytest.raises(SdkError):
        program.do("promise_settle", how="resolve", id="missing", value=1)
    assert server.promises() == {}


@each(ALL)
def test_a_client_awaits_promises_that_were_made_by_hand(program, server):
    outcomes = {}
    for id, lifetime in {"answered": DAY_MS, "cancelled": DAY_MS, "forgotten": 1000}.items():
        create(program, id, lifetime=lifetime)
        program.do("attach", id=id)
        outcomes[id] = program.submit("result", id=id)

    program.do("promise_settle", how="resolve", id="answered", value="yes")
    program.do("promise_settle", how="cancel", id="cancelled", value=None)

    assert outcomes["answered"].result(PATIENCE) == "yes"
    with pytest.raises(SdkError, match="canceled"):
        outcomes["cancelled"].result(PATIENCE)
    with pytest.raises(SdkError, match=r"timeout|timedout"):
        outcomes["forgotten"].result(PATIENCE)
    assert server.promise("forgotten")["state"] == "rejected_timedout"


@each(WITH_SEARCH)
def test_a_search_filters_and_comes_in_pages(program, server):
    for id in "ebdac":
        create(program, id, colour="red")
    create(program, "b2", colour="blue")
    program.do("promise_settle", how="resolve", id="c", value=None)

    def search(state, cursor=None):
        tags = {"colour": "red"}
        return program.do("promise_search", state=state, tags=tags, limit=3, cursor=cursor)

    first = search("pending")
    assert first["ids"] == ["a", "b", "d"]
    assert search("pending", first["cursor"]) == {"ids": ["e"], "cursor": None}
    assert search("resolved") == {"ids": ["c"], "cursor": None}
    assert len(server.promises()) == 6


@each(WITH_LISTENERS)
def test_a_listener_at_an_address_of_its_choice_is_told(program, server):
    create(program, "watched")
    program.do("promise_register_listener", id="watched", address="poll://uni@watchers/one")
    program.do("promise_settle", how="resolve", id="watched", value=7)

    message = server.first_message("watchers", "one")
    assert (message["kind"], message["data"]) == ("unblock", {"promise": server.promise("watched")})


@each(TYPESCRIPT)
def test_a_callback_counts_a_resume_on_a_task_that_was_made_by_hand(program, server):
    tags = {"resonate:target": "poll://any@nobody"}
    task = program.do(
        "promise_create_with_task", id="awaiter", timeout_at=now_ms() + DAY_MS, tags=tags
    )
    assert (task["state"], task["version"], task["resumes"]) == ("acquired", 1, 0)
    create(program, "awaited")

    program.do("promise_register_callback", id="awaited", awaiter="awaiter")
    program.do("promise_settle", how="resolve", id="awaited", value=None)

    wait_for("the callback", lambda: server.task("awaiter")["resumes"] == 1)
