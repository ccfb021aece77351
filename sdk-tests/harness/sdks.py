"""The SDKs under test, and what each of them lacks."""

import sys
from dataclasses import dataclass, field

import pytest

from harness.paths import NODE, RUST_PROGRAM, SUITE


@dataclass(frozen=True)
class Sdk:
    name: str
    command: tuple
    settings: dict = field(default_factory=dict)

    def __str__(self):
        return self.name


PYTHON = Sdk("python", (sys.executable, SUITE / "python/program.py"))
TS_GENERATORS = Sdk(
    "ts_generators", (NODE, SUITE / "typescript/program.ts"), {"style": "generators"}
)
TS_ASYNC = Sdk("ts_async", TS_GENERATORS.command, {"style": "async"})
RUST = Sdk("rust", (RUST_PROGRAM,))

TYPESCRIPT = [TS_GENERATORS, TS_ASYNC]
ALL = [PYTHON, *TYPESCRIPT, RUST]

# The Rust SDK has no retry policies. It takes a version, but registers a name only once.
WITH_RETRIES = WITH_VERSIONS = [PYTHON, *TYPESCRIPT]
# The TypeScript SDK has no search.
WITH_SEARCH = [PYTHON, RUST]
# The Python SDK puts no tags on a call, and has no public way to register a listener.
WITH_TAGS = WITH_LISTENERS = [*TYPESCRIPT, RUST]
# The Rust SDK packs arguments in its own way, so only it can call its functions.
POLYGLOT = [PYTHON, *TYPESCRIPT]


def each(sdks):
    """Run the test once for each of these, as its argument `sdk`."""
    return pytest.mark.parametrize("sdk", sdks, ids=str)
