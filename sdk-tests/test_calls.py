"""Starting runs, what they take and give, and how they fail."""

import base64

import pytest

from harness.program import SdkError
from harness.sdks import ALL, PYTHON, RUST, TYPESCRIPT, WITH_RETRIES, WITH_TAGS, each
from harness.server import decode
from harness.waiting import PATIENCE, now_ms
from scenarios import DAY_MS, ID

TIMED_OUT = r"timeout|timedout"


@each(ALL)
def test_an_id_runs_once_whoever_asks_and_with_whatever_input(sdk, launch, server, world):
    first, second = launch(sdk, server), launch(sdk, server, group="clients")
    world.hold("a")
    outcome = first.start("run", ID, "chain_local", ["a"])
    world.wait_for("a")
    meanwhile = second.start("run", ID, "chain_local", ["other"])
    # In Rust, `done` blocks on a handle whose result is being awaited.
    first.do("attach", id=ID)
    assert first.do("done", id=ID) is False

    world.release("a")

    assert outcome.result(PATIENCE) == meanwhile.result(PATIENCE) == ["A"]
    assert first.do("done", id=ID) is True
    assert second.run(ID, "chain_local", ["later"]) == ["A"]
    assert second.rpc(ID, "chain_local", ["later"]) == ["A"]
    assert world.effects() == ["a"]


@each(ALL)
def test_ids_groups_and_values_may_be_any_text(sdk, launch, server):
    program = launch(sdk, server, group="grüppe")
    # The long text reaches the client in many chunks, which split its characters.
    values = [None, 0, "", [], {"città": ["東京", '🦀\n"\\', -1.5, True]}, "é東🦀" * 20_000]

    for number, value in enumerate(values):
        id = f"заказ 🦀/{number}.é"
        assert program.rpc(id, "relay", "grüppe", "echo", [value], target="grüppe") == value
        assert decode(server.promise(id)["value"]) == value


@each(ALL)
def test_a_value_passes_through_a_local_and_a_remote_call(program):
    value = {"città": ["東京", "🦀", None, 2**53 - 1]}

    assert program.run("größe", "round_trip", value) == value


@each(ALL)
def test_errors_reach_the_caller_with_their_message(program, server, world):
    for func in ("fail_local", "fail_remote"):
        with pytest.raises(SdkError, match=f"{func} refusé$"):
            program.rpc(func, func, f"{func} refusé")

    assert [promise["state"] for promise in server.promises().values()] == ["rejected"] * 4
    assert world.effects() == ["fail_local refusé", "fail_remote refusé"]


@each(WITH_RETRIES)
def test_the_last_error_is_kept_when_retries_run_out(program, world):
    with pytest.raises(SdkError, match="try-2 failed"):
        program.run(ID, "persist", 1)

    assert world.effects() == ["first", "try-1", "try-2"]


@each(ALL)
def test_a_run_times_out_and_its_worker_gets_no_further(program, server, world):
    program.run("warm-up", "echo", 1)
    world.hold("a")
    outcome = program.start("rpc", ID, "chain_local", ["a", "b"], timeout=3000)
    world.wait_for("a")

    with pytest.raises(SdkError, match=TIMED_OUT):
        outcome.result(PATIENCE)

    promise = server.promise(ID)
    assert (promise["state"], promise["settledAt"]) == ("rejected_timedout", promise["timeoutAt"])
    assert server.task(ID)["state"] == "fulfilled"
    world.release("a")
    assert program.rpc("next", "chain_local", ["c"]) == ["C"]
    assert world.effects() == ["a", "c"]


@each(ALL)
def test_a_function_handles_the_timeouts_of_a_call_and_of_a_promise(program, server):
    call = program.start("run", "call", "impatient", 500)
    promise = program.start("run", "promise", "approval", 500)

    assert call.result(PATIENCE) == "GAVE-UP"
    assert promise.result(PATIENCE) == "UNAPPROVED"
    assert len(server.promises(state="rejected_timedout")) == 2


@each(ALL)
@pytest.mark.parametrize("how", ["reject", "cancel"])
def test_a_refused_approval_wakes_its_function(how, program, server, world):
    outcome = program.start("run", ID, "approval", DAY_MS)
    server.wait_for_task(ID, "suspended")

    program.do("promise_settle", how=how, id=world.question(), value={"message": "no"})

    assert outcome.result(PATIENCE) == "UNAPPROVED"


@each(ALL)
def test_a_run_ends_only_after_the_call_that_it_never_awaited(program, server, world):
    world.hold("forgotten")
    outcome = program.start("run", ID, "forget")
    server.wait_for_task(ID, "suspended")

    world.release("forgotten")

    assert outcome.result(PATIENCE) == "REMEMBERED"
    assert sorted(world.effects()) == ["forgotten", "remembered"]


@each(ALL)
def test_an_encryptor_leaves_the_server_only_ciphertext(sdk, launch, server):
    key = 0xAA
    program = launch(sdk, server, key=key)

    assert program.rpc(ID, "round_trip", "secret") == "secret"

    promises = server.promises()
    assert len(promises) == 3
    for promise in promises.values():
        stored = base64.b64decode(promise["value"]["data"])
        assert bytes(byte ^ key for byte in stored) == b'"secret"'


@each(WITH_TAGS)
def test_the_tags_of_a_run_find_it(program, server):
    program.rpc("tagged", "echo", 1, tags={"shop": "café"})
    program.rpc("other", "echo", 1, tags={"shop": "bar"})

    assert list(server.promises(tags={"shop": "café"})) == ["tagged"]


@each([PYTHON])
def test_dataclasses_and_keyword_arguments_cross_a_remote_call(program):
    assert program.rpc(ID, "typed", {"city": "Oslo", "grams": 20}) == "25 g to Oslo"


@each(TYPESCRIPT)
def test_an_error_that_is_not_retryable_ends_the_attempts(program, world):
    with pytest.raises(SdkError, match="try-1 failed"):
        program.run(ID, "never_retry")

    assert world.effects() == ["try-1"]


@each(TYPESCRIPT)
def test_runs_share_the_children_whose_ids_they_choose(program, server, world):
    # With this many ids, some parents and children are in different partitions.
    for pair in range(6):
        children = f"here-{pair}", f"there-{pair}"
        for parent in (f"first-{pair}", f"second-{pair}"):
            assert program.run(parent, "share_children", *children) == ["LOCAL", "REMOTE"]
        assert [decode(server.promise(id)["value"]) for id in children] == ["LOCAL", "REMOTE"]

    assert world.effects() == ["local", "remote"] * 6


@each(TYPESCRIPT)
def test_the_time_and_a_random_number_are_the_same_after_a_sleep(program, server):
    began = now_ms()

    time, random = program.run(ID, "draw", 1000)

    assert began <= time <= now_ms() - 1000
    assert [decode(server.promise(f"{ID}:{n}")["value"]) for n in (0, 1)] == [time, random]
    assert server.promise(f"{ID}:2")["settledAt"] == time + 1000


@each([RUST])
def test_a_prefix_keeps_equal_ids_apart(sdk, launch, server):
    for prefix in ("red", "blue"):
        program = launch(sdk, server, prefix=prefix, group=prefix)
        assert program.run(ID, "chain_remote", [prefix]) == [prefix.upper()]

    assert list(server.promises()) == [f"blue:{ID}", f"blue:{ID}.0", f"red:{ID}", f"red:{ID}.0"]
