"""Tests wait for events, never for a guessed time."""

import time

# Under 30 s, so that work which only a retry or an SDK's refresh would repair counts as lost.
PATIENCE = 25


def wait_for(what, probe, patience=PATIENCE):
    """Return the first true value that `probe` gives."""
    deadline = time.monotonic() + patience
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience} s for {what}")
        time.sleep(0.03)
    return found


def now_ms():
    return time.time_ns() // 1_000_000


def wait_until(time_ms):
    time.sleep(max(0, time_ms - now_ms()) / 1000)
