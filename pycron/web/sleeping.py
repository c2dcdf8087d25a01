"""Serves for `pycron web` until a signal comes, at no cost while nobody is asking."""

import asyncio
from types import FrameType

import uvicorn


class SleepingServer(uvicorn.Server):
    """A server that sleeps until told to exit, where uvicorn's would check ten times a second."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._told_to_exit = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def main_loop(self) -> None:
        self._loop = asyncio.get_running_loop()
        if not self.should_exit:
            await self._told_to_exit.wait()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self._loop:  # without one, `main_loop` has yet to start, and will see `should_exit`
            self._loop.call_soon_threadsafe(self._told_to_exit.set)
