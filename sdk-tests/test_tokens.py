"""A server that wants a bearer token."""

import pytest

from harness.program import SdkError
from harness.sdks import ALL, each
from scenarios import ID

TOKEN = "a-token-for-these-tests"


@each(ALL)
def test_the_token_opens_requests_and_the_stream(sdk, launch, serve):
    program = launch(sdk, serve(token=TOKEN), token=TOKEN)

    assert program.rpc(ID, "chain_remote", ["a"]) == ["A"]


@each(ALL)
@pytest.mark.parametrize("settings", [{}, {"token": TOKEN.upper()}], ids=["none", "wrong"])
def test_nothing_starts_without_the_token(sdk, settings, launch, serve):
    server = serve(token=TOKEN)

    with pytest.raises(SdkError, match="401"):
        launch(sdk, server, **settings).rpc(ID, "echo", 1)

    assert server.promises() == {}
