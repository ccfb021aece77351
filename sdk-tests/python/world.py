"""What steps act on. The other end of these files is harness/world.py."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class World:
    folder: Path
    worker: str
    attempts: Counter[str] = field(default_factory=Counter)

    async def act(self, effect: str) -> None:
        """Record the effect, then wait for as long as the test holds it."""
        with (self.folder / "effects").open("a", encoding="utf-8") as effects:
            effects.write(f"{effect}\n")
        while (self.folder / f"hold-{effect}").exists():
            await asyncio.sleep(0.02)
