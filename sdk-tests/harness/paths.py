"""Where the programs under test are."""

import os
from pathlib import Path

SUITE = Path(__file__).resolve().parent.parent
REPOSITORY = SUITE.parent
LANGUAGES = REPOSITORY / "crates/perdure/examples/languages"

PERDURE = Path(os.environ.get("PERDURE_BIN", REPOSITORY / "target/debug/perdure"))
EXAMPLES = Path(os.environ.get("PERDURE_EXAMPLES", REPOSITORY / "target/debug/examples"))

# `scripts/check-sdks prepare` makes these.
PROGRAMS = REPOSITORY / "target/sdk-tests/bin"
NODE = PROGRAMS / "node"
RUST_PROGRAM = PROGRAMS / "resonate-program"
CRATE_SUITE = PROGRAMS / "e2e"
