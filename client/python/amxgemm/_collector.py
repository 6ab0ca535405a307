"""Wakes the coroutines that await a connection's tickets, with no thread of its own.

The library's descriptor stays readable until every finished ticket is collected, awaited or not. So
the outcomes are kept here, and each ticket claims its own.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p
from functools import partial

from ._errors import BY_STATUS, LimitError
from ._library import lib

# A stalled daemon sends no event, and nor does a ticket that another thread waits for or cancels.
_POLL_SECONDS = 0.1


class Collector:
    def __init__(self, handle: c_void_p) -> None:
        self._handle, self._pid = handle, os.getpid()
        self._lock = threading.RLock()  # held from collecting a ticket until its outcome is here
        self._outcomes: dict[int, tuple[int, str]] = {}
        self._wakers: dict[int, list[Callable[[], object]]] = {}
        self._waiting: Counter[object] = Counter()  # by event loop

    async def wait(self, number: int) -> None:
        """Returns when that ticket has finished, or a little while has passed."""
        import asyncio  # which takes longer to import than this package

        descriptor = lib.amxgemm_event_fd(self._handle)
        if descriptor < 0:
            raise LimitError(lib.amxgemm_last_error().decode(errors="replace"))
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        wake = partial(loop.call_soon_threadsafe, woken.set)
        with self._lock:
            if number in self._outcomes:
                return
            if not self._waiting[loop]:
                loop.add_reader(descriptor, self._collect)
            self._waiting[loop] += 1
            self._wakers.setdefault(number, []).append(wake)
        timer = loop.call_later(_POLL_SECONDS, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            with self._lock:
                self._wakers[number].remove(wake)
                if not self._wakers[number]:
                    del self._wakers[number]
                self._waiting[loop] -= 1
                if not self._waiting[loop]:
                    del self._waiting[loop]
                    loop.remove_reader(descriptor)

    def claim(self, number: int) -> bool:
        """Whether the ticket was collected here. Raises its error, if it had one."""
        if os.getpid() != self._pid:
            return False
        with self._lock:
            if number not in self._outcomes:
                return False
            status, message = self._outcomes.pop(number)
        if status:
            raise BY_STATUS[status](message)
        return True

    def forget(self, number: int) -> None:
        self._outcomes.pop(number, None)

    def _collect(self) -> None:
        with self._lock:
            while True:
                number = c_uint64()
                status = lib.amxgemm_wait_any(self._handle, 0, byref(number))
                if not number.value:
                    return
                message = lib.amxgemm_last_error().decode(errors="replace") if status else ""
                self._outcomes[number.value] = status, message
                for wake in self._wakers.get(number.value, ()):
                    wake()
