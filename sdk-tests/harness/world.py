"""A folder through which a test sees what steps do, and stops them part-way.

A step appends its name to the file `effects`, and then waits while `hold-NAME` exists.
"""

from harness.waiting import wait_for


class World:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "effects").touch()

    def effects(self):
        return (self.folder / "effects").read_text(encoding="utf-8").splitlines()

    def wait_for(self, *effects):
        wait_for(f"the effects {effects}", lambda: set(effects) <= set(self.effects()))

    def hold(self, effect):
        (self.folder / f"hold-{effect}").touch()

    def release(self, effect):
        (self.folder / f"hold-{effect}").unlink()

    def question(self):
        """Return the id of the promise that the step `ask` has published."""
        self.wait_for("ask")
        return (self.folder / "question").read_text(encoding="utf-8")
