"""Calls between the SDKs and a Perdure Rust worker, which is the `languages` example."""

import shutil
import sys

import pytest

from harness.paths import EXAMPLES, LANGUAGES, NODE, SUITE
from harness.process import Process
from harness.program import SHORT_TTL, SdkError
from harness.sdks import POLYGLOT, each
from harness.waiting import PATIENCE
from scenarios import ID

PARCEL = {"item": "théière", "city": "Oslo"}
# What the programs' stand-ins for the courier do and answer.
EFFECTS = ["Oslo", "noon", "théière+OSLO+NOON"]
BOOKING = "THÉIÈRE+OSLO+NOON"


@pytest.fixture
def spawn(cleanup, server):
    def spawn(*command):
        process = Process(*command, PERDURE_URL=server.url)
        cleanup.callback(process.kill)
        return process

    return spawn


@pytest.fixture
def warehouse(spawn):
    return spawn(EXAMPLES / "languages")


@pytest.fixture
def program(sdk, launch, server, warehouse):
    """Calls the Rust worker, and is called by it."""
    return launch(sdk, server, group="couriers")


def call(program, id, func, *args):
    return program.start("rpc", id, "relay", "warehouse", func, args, target="couriers")


@each(POLYGLOT)
def test_a_function_calls_rust_steps(program):
    assert call(program, "none", "prices").result(PATIENCE) == {"kettle": 3900, "teapot": 2400}
    assert call(program, "two", "charge", "4242", 5).result(PATIENCE) == "paid 5 cents"
    with pytest.raises(SdkError, match=r"^card 0002 was declined$"):
        call(program, "declined", "charge", "0002", 5).result(PATIENCE)


@each(POLYGLOT)
def test_a_client_starts_a_rust_step_or_function(program):
    assert program.rpc("step", "charge", "4242", 5, target="warehouse") == "paid 5 cents"
    assert program.rpc("function", "ship", PARCEL, target="warehouse") == BOOKING


@each(POLYGLOT)
def test_a_rust_function_calls_back(program, world):
    assert call(program, ID, "ship", PARCEL).result(PATIENCE) == BOOKING
    assert world.effects() == EFFECTS

    with pytest.raises(SdkError, match="no depot in Atlantis"):
        call(program, "lost", "ship", PARCEL | {"city": "Atlantis"}).result(PATIENCE)
    assert world.effects() == [*EFFECTS, "no depot in Atlantis"]


@each(POLYGLOT)
@pytest.mark.parametrize("victim", ["server", "rust_worker"])
def test_a_kill_between_the_languages_repeats_nothing(
    victim, program, server, spawn, warehouse, world
):
    world.hold("noon")
    outcome = call(program, ID, "ship", PARCEL)
    world.wait_for("noon")
    server.wait_for_task(ID, "suspended")

    if victim == "server":
        server.kill()
        server.start()
    else:
        warehouse.kill()
        spawn(EXAMPLES / "languages")
    world.release("noon")

    assert outcome.result(PATIENCE) == BOOKING
    assert world.effects() == EFFECTS


@each(POLYGLOT)
def test_a_rust_function_outlives_the_worker_that_it_called(sdk, launch, server, warehouse, world):
    world.hold("noon")
    doomed = launch(sdk, server, group="couriers", ttl=SHORT_TTL)
    doomed.start("rpc", ID, "ship", PARCEL, target="warehouse")
    world.wait_for("noon")

    doomed.kill()
    seen = len(world.effects())
    world.release("noon")

    assert launch(sdk, server, group="couriers").get(ID) == BOOKING
    assert world.effects()[seen:] == EFFECTS[1:]


def test_the_example_runs_as_shipped(spawn, server, warehouse, tmp_path):
    # Node looks for packages beside the script, where a user would have installed them.
    shutil.copy(LANGUAGES / "courier.ts", tmp_path)
    shutil.copy(LANGUAGES / "package.json", tmp_path)
    (tmp_path / "node_modules").symlink_to(SUITE / "node_modules")
    courier = spawn(NODE, tmp_path / "courier.ts")

    def order(*words):
        process = spawn(sys.executable, LANGUAGES / "order.py", *words)
        assert process.popen.wait(PATIENCE) == 0
        assert server.promise(words[0])["state"] == "resolved"
        return process.first_line()

    shipped = order("order-1", "teapot", "4242", "Lisbon")
    assert shipped.startswith("paid 2400 cents; the teapot leaves LIS-2 at noon")
    assert order("order-1", "teapot", "4242", "Lisbon") == shipped
    assert order("order-2", "kettle", "0002", "Oslo") == "not ordered: card 0002 was declined"

    warehouse.kill()
    courier.kill()
    assert warehouse.popen.stdout.read() == b"charged 2400 cents to card 4242\n"
    assert courier.popen.stdout.read() == b"booked a courier for the teapot\n"
