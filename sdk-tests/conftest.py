from contextlib import ExitStack

import pytest

from harness.program import Program
from harness.server import Server
from harness.world import World


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def serve(cleanup, tmp_path):
    """Starts a server on a new store."""
    return lambda *flags, **options: cleanup.enter_context(
        Server("--store", tmp_path / "store", *flags, **options)
    )


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def launch(cleanup, world):
    """Starts an SDK's program."""
    return lambda sdk, server, **settings: cleanup.enter_context(
        Program(sdk, server, world, **settings)
    )


@pytest.fixture
def program(launch, sdk, server):
    return launch(sdk, server)
