"""Who runs which task when."""

from typing import Protocol


class Dispatch(Protocol):
    async def run(self) -> None:
        """Start runs until cancelled."""
        ...

    async def drain(self, grace_seconds: float) -> None:
        """Return once no run is left here. The caller has set `draining`; runs that outlast the grace are cut."""
        ...

    def healthy(self) -> bool:
        """Whether it is still making its rounds."""
        ...
