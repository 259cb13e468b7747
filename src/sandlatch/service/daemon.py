"""What the parts of one run share, and how they are stopped."""

import asyncio
import fcntl
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from sandlatch.enforcers.gate.gate import Gate
from sandlatch.pipelines.health import Health
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.policy.notifications.notifier import Notifier
from sandlatch.schemas.config import Config
from sandlatch.schemas.config.paths import state_folder
from sandlatch.schemas.errors import SandlatchError
from sandlatch.service.metrics import Metrics
from sandlatch.service.packets import PacketEvidence
from sandlatch.service.proxy.check import ProxyCheck
from sandlatch.service.streams import StreamMonitor

Stop = asyncio.Event | threading.Event


@dataclass
class Daemon:
    """Parts stop in the reverse of the order in which they were put on `stack`."""

    config: Config
    stack: AsyncExitStack
    metrics: Metrics
    health: Health = field(default_factory=Health)
    routes: list[web.RouteDef] = field(default_factory=list)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    notifier: Notifier | None = None
    """The policy engine's, if this process has that role."""
    packets: PacketEvidence | None = None
    gate: Gate | None = None
    proxy: ProxyCheck | None = None
    streams: StreamMonitor | None = None
    on_reload: list[Callable[[Config], None]] = field(default_factory=list)
    """Each part that holds the configuration adds the way to give it a new one."""

    async def start(self, work: Coroutine[None, None, None], stop: Stop | None = None) -> None:
        """Run `work` until its turn to stop comes, when `stop` is set or, without one, it is cancelled."""
        await self.stack.enter_async_context(self._running(work, stop))

    def reconfigure(self, config: Config) -> None:
        """Every part has it when this returns, so no event is judged by a mixture of old and new.

        Only the first part may refuse it, by raising, and then nothing has changed.
        """
        for apply in self.on_reload:
            apply(config)
        self.config = config

    def settings(self) -> SettingsReloader:
        """The engine's settings, which follow each reload."""
        settings = SettingsReloader(self.config)
        self.on_reload.append(settings.reconfigure)
        return settings

    def claim(self, role: str) -> Path:
        """A role's folder, which only one process may use at a time."""
        folder = state_folder() / role
        self.stack.enter_context(_locked(folder))
        return folder

    @asynccontextmanager
    async def _running(self, work: Coroutine[None, None, None], stop: Stop | None) -> AsyncIterator[None]:
        task = asyncio.create_task(work)
        # A part that dies takes the run with it: running on without it would be silent blindness.
        task.add_done_callback(lambda _: self.stopping.set())
        await asyncio.sleep(0)
        try:
            yield
        finally:
            if stop is None:
                task.cancel()
            else:
                stop.set()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()


def lake_location(config: Config) -> str:
    if config.lake.location is None:
        raise SandlatchError("the configuration names no lake; add  lake: {location: FOLDER}")
    return config.lake.location


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandlatchError(f"{folder}: another run is using it; give each its own SANDLATCH_HOME") from None
        yield
