"""The command line operates the SDKs' runs as it does any other."""

import pytest

from harness.program import SdkError
from harness.sdks import ALL, each
from harness.waiting import PATIENCE
from scenarios import DAY_MS, ID


@each(ALL)
def test_runs_are_listed_by_function_and_local_steps_are_in_the_journal(program, server):
    program.run("far", "chain_remote", ["a"])
    program.run("near", "chain_local", ["b", "c"])

    [page] = server.cli("list", "--all")
    listed = sorted((run["function"], run["stage"]) for run in page["runs"])
    assert listed == [(name, "completed") for name in ("chain_local", "chain_remote", "step")]

    [journal] = server.cli("show", "near", "--journal")
    results = [entry["result"] for entry in journal["entries"] if entry["event"] == "settled"]
    assert results == ["B", "C"]


@each(ALL)
def test_an_operator_finds_what_a_run_waits_for_and_resolves_it(program, server, world):
    outcome = program.start("run", ID, "approval", DAY_MS)
    server.wait_for_task(ID, "suspended")
    [status] = server.cli("show", ID)
    assert [call["name"] for call in status["pending"]] == [world.question()]

    server.cli("resolve", world.question(), "--input", '"accordé"')

    assert outcome.result(PATIENCE) == "ACCORDÉ"
    assert server.cli("result", ID)[0]["result"] == "ACCORDÉ"


@each(ALL)
def test_an_operator_cancels_a_run(program, server):
    outcome = program.start("run", ID, "approval", DAY_MS)
    server.wait_for_task(ID, "suspended")

    server.cli("cancel", ID)

    with pytest.raises(SdkError, match="canceled"):
        outcome.result(PATIENCE)
    assert server.promise(ID)["state"] == "rejected_canceled"
