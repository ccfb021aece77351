"""The end-to-end tests that ship inside the crate `resonate-sdk`."""

import subprocess

from harness.paths import CRATE_SUITE
from harness.process import environment


def test_all_thirty_pass(server):
    suite = subprocess.run(
        [CRATE_SUITE, "--test-threads", "4"],
        env=environment(RESONATE_URL=server.url),
        stdout=subprocess.PIPE,
        text=True,
        timeout=300,
        check=False,
    )
    print(suite.stdout)

    # Built without RESONATE_URL, the suite ignores every test and still succeeds.
    assert "ok. 30 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out" in suite.stdout
    assert suite.returncode == 0
    assert len(server.promises()) >= 30
