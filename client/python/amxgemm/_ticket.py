"""Waits for work in a way that lets Python handle its signals."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Generator
from ctypes import byref, c_uint64
from itertools import starmap
from typing import Any

from ._connection import Connection, when_collected
from ._errors import InvalidError, StillRunningError
from ._library import OP, check, lib

_OK, _INVALID = 0, 1
# The library waits on through signals, so Python can only handle them between waits.
_SLICE_SECONDS = 0.05
# A ticket costs a second message. One core does this many multiplications within about a slice.
_BRIEF_WORK = 1 << 30


class Ticket:
    """A list of ops under way. It keeps their arrays alive, and dropping it cancels them.

    A coroutine can `await` it. If that task is cancelled, so is the work.
    """

    def __init__(self, connection: Connection, ops: bytes, operands: object) -> None:
        self._connection = connection
        self._number = c_uint64()
        self._statuses: deque[int] = deque(maxlen=1)  # that of the latest wait
        self._is_cancelled = False
        self._locks: dict[int, threading.RLock] = {}  # by process ID: a fork may leave one held
        # First, so that not even a KeyboardInterrupt leaves the library with dangling addresses.
        when_collected(self, _abandon, connection, self._number, operands)
        check(lib.amxgemm_submit(connection.handle, ops, len(ops) // OP.size, byref(self._number)))

    def wait(self, timeout: float | None = None) -> None:
        """Waits until every output is written. After `timeout` seconds, raises StillRunningError.

        After that or a KeyboardInterrupt, the ticket can be waited for again.
        """
        if timeout is not None and not timeout >= 0:
            raise InvalidError(f"timeout {timeout} is not a number of seconds from 0 up")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while _OK not in self._statuses:
            seconds = min(max(deadline - time.monotonic(), 0), _SLICE_SECONDS)
            try:
                self._wait_once(math.ceil(seconds * 1000))
            except StillRunningError:
                if time.monotonic() >= deadline:
                    raise
            finally:
                if self._is_cancelled:  # or the other thread might never win the lock
                    self.cancel()

    def __await__(self) -> Generator[Any, None, None]:
        try:
            while not self._is_done():
                yield from self._connection.collector.wait(self._number.value).__await__()
        except BaseException:
            self.cancel()
            raise

    def _is_done(self) -> bool:
        try:
            self.wait(0)
        except StillRunningError:
            return False
        return True

    def cancel(self) -> None:
        """Stops the work, if it is unfinished. Once this returns, its arrays are not touched again.

        An output in shared memory is then unspecified, and any other is as it was.
        """
        self._is_cancelled = True
        with self._lock():
            lib.amxgemm_cancel(self._connection.handle, self._number)

    def _lock(self) -> threading.RLock:
        """The library refuses to cancel during a wait. Reentrant, for a signal handler's sake."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _wait_once(self, milliseconds: int) -> None:
        """With no bytecode between the call and the record, no KeyboardInterrupt can part them."""
        call = (self._connection.handle, self._number, milliseconds)
        with self._lock():
            if _OK not in self._statuses:
                self._statuses.extend(starmap(lib.amxgemm_wait, [call]))
                if self._statuses[-1] == _INVALID and self._connection.collector.claim(
                    self._number.value
                ):
                    self._statuses.append(_OK)
                check(self._statuses[-1])


def _abandon(connection: Connection, number: c_uint64, _operands: object) -> None:
    """The library refuses a ticket that is consumed, and never reuses its number."""
    lib.amxgemm_cancel(connection.handle, number)
    connection.collector.forget(number.value)


def run(connection: Connection, ops: bytes, multiplications: int, operands: object) -> None:
    """Runs a list of ops. A KeyboardInterrupt cancels it, or waits for it if it is brief."""
    if multiplications > _BRIEF_WORK:
        ticket = Ticket(connection, ops, operands)
        try:
            ticket.wait()
        finally:
            ticket.cancel()
    else:
        check(lib.amxgemm_matmul_list(connection.handle, ops, len(ops) // OP.size))
