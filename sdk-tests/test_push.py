"""HTTP push, to the Python SDK's handler for AWS Lambda."""

import sys

import pytest

from harness.paths import SUITE
from harness.process import Process
from harness.program import SdkError
from harness.sdks import ALL, PYTHON, each
from harness.waiting import PATIENCE
from scenarios import DAY_MS, ID


@pytest.fixture
def function_url(cleanup, world):
    host = Process(sys.executable, SUITE / "python/lambda_host.py", world.folder)
    cleanup.callback(host.kill)
    return host.first_line()


@pytest.fixture
def server(serve, function_url):
    return serve("--allow-push", function_url)


@each([PYTHON])
def test_a_function_that_is_pushed_to_recurses_and_sleeps(program, function_url, world):
    assert program.rpc("who", "whoami", target=function_url) == "lambda"
    assert program.rpc("recursion", "factorial", 4, target=function_url) == 24
    assert program.rpc("sleep", "nap", 200, target=function_url) == "AWAKE"
    assert world.effects() == ["n4", "n3", "n2", "n1", "asleep", "awake"]


@each([PYTHON])
def test_a_new_server_pushes_to_resume_a_function(program, function_url, server, world):
    outcome = program.start("rpc", ID, "approval", DAY_MS, target=function_url)
    server.wait_for_task(ID, "suspended")

    server.kill()
    server.start()
    program.do("promise_settle", how="resolve", id=world.question(), value="approved")

    assert outcome.result(PATIENCE) == "APPROVED"
    assert world.effects() == ["ask", "approved"]


@each(ALL)
def test_a_target_that_is_not_allowed_is_refused(sdk, launch, serve, function_url):
    server = serve("--allow-push", f"{function_url}allowed/")

    with pytest.raises(SdkError, match="400"):
        launch(sdk, server).rpc(ID, "whoami", target=f"{function_url}other/")

    assert server.promises() == {}
