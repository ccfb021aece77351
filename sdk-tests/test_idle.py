"""HTTP clients give up on a stream after five minutes: Python's always, Node's if it is silent."""

import time

import pytest

from harness.sdks import ALL


@pytest.mark.idle
def test_workers_that_idled_for_over_five_minutes_get_work_at_once(launch, server):
    programs = {sdk.name: launch(sdk, server, group=sdk.name, name=sdk.name) for sdk in ALL}

    def seconds_to_answer(name, id):
        began = time.monotonic()
        assert programs[name].rpc(id, "relay", name, "whoami", [], target=name) == name
        return time.monotonic() - began

    for name in programs:
        seconds_to_answer(name, f"{name}-before")

    time.sleep(340)

    waits = {name: seconds_to_answer(name, f"{name}-after") for name in programs}
    print(waits)
    # An SDK waits a second before it reconnects.
    assert max(waits.values()) < 1
