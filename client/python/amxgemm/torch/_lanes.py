"""A connection and shared memory for each thread that runs a model.

The daemon brings connections into step, not threads, so a thread keeps one lane for life. Then the
lane goes to the next new thread, which suits servers that start one for each request.
"""

import contextlib
import copy
import math
import os
import threading
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._client import Client
from .._errors import BusyError, LimitError, NoMemoryError
from .._library import libc

SHARED_BYTES = 64 << 20  # for one lane; what needs more is ordinary memory, and so is staged
_SMALLEST_BYTES = 64 << 10  # copying a smaller result costs less than lending it a buffer
_IDLE_LANES = 4
_FIRST_TRIM = 16
_CPU = torch.device("cpu")


class Buffer:
    def __init__(self, array: NDArray[np.uint8]) -> None:
        self.array, self.address, self.size = array, array.ctypes.data, array.size
        self.home: weakref.ref[deque[Buffer]] | None = None

    def release(self) -> None:
        """Any thread may call this. A buffer that is just dropped is freed."""
        if self.home and (home := self.home()) is not None:
            home.append(self)


class Lane:
    """For one thread at a time."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._buffers: list[weakref.ref[Buffer]] = []
        self.clear()
        _lanes.add(self)

    def clear(self) -> None:
        """Frees the buffers, each once nothing uses it."""
        self._free: dict[int, deque[Buffer]] = defaultdict(deque)  # by size
        self._results = 0
        self.latest: Any = None  # these two are for _products.linear
        self.ahead: Any = None

    def buffer(self, size: int) -> Buffer:
        rounded = max(1 << (size - 1).bit_length(), _SMALLEST_BYTES)
        if _SMALLEST_BYTES < size <= rounded * 3 // 4 and not self._free[rounded]:
            rounded = rounded * 3 // 4  # many models' widths are three times a power of two
        home = self._free[rounded]
        if home:
            return home.pop()
        if self._make_room(rounded):
            with contextlib.suppress(BusyError, LimitError, NoMemoryError):
                buffer = Buffer(self.client.zeros(rounded, np.uint8))
                buffer.home = weakref.ref(home)
                self._buffers.append(weakref.ref(buffer))
                return buffer
        return Buffer(np.empty(size, np.uint8))

    def result(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """A large one is in shared memory."""
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_BYTES or not (buffer := self.buffer(size)).home:
            return torch.empty(shape, dtype=dtype, device=_CPU)
        self._trim_now_and_then()
        view = buffer.array[:size]  # which the tensor's storage keeps
        weakref.finalize(view, buffer.release).atexit = False
        return torch.frombuffer(view, dtype=dtype).view(shape).detach()

    def _trim_now_and_then(self) -> None:
        """After 16 large results, then 32, 64 and so on, which in the long run costs nothing.

        glibc cannot put an aligned tensor where another of the same size was. The tensors that are
        left to it are nearly all of one size, so the first passes strew the heap with holes.
        """
        self._results += 1
        if self._results >= _FIRST_TRIM and self._results.bit_count() == 1:
            libc.malloc_trim(0)

    def _make_room(self, size: int) -> bool:
        def fits() -> bool:
            buffers = [buffer for reference in self._buffers if (buffer := reference())]
            self._buffers = [weakref.ref(buffer) for buffer in buffers]
            return size + sum(buffer.size for buffer in buffers) <= SHARED_BYTES

        if size <= SHARED_BYTES and not fits():
            for home in self._free.values():
                home.clear()
        return fits()


class Lease:
    """A thread's claim on a lane, which ends with the thread."""

    def __init__(self, client: Client, idle: deque[Lane]) -> None:
        self._idle = idle
        try:
            self.lane = idle.pop()
        except IndexError:
            self.lane = Lane(copy.copy(client))

    def __del__(self) -> None:
        self._idle.append(self.lane)


class Lanes:
    """Those of one model. A lease is taken for each use, in case a signal handler runs it too."""

    def __init__(self, client: Client) -> None:
        self._client, self._local = client, threading.local()
        self._idle: deque[Lane] = deque([Lane(client)], _IDLE_LANES)

    def take(self) -> Lease:
        """One that is not put back, as after an exception, frees its lane for any thread."""
        return self._local.__dict__.pop("lease", None) or Lease(self._client, self._idle)

    def put_back(self, lease: Lease) -> None:
        self._local.lease = lease


_lanes: weakref.WeakSet[Lane] = weakref.WeakSet()


def _clear_all() -> None:
    for lane in list(_lanes):
        lane.clear()


# A child gets a private copy of each shared array, and has no use for those of spare buffers.
os.register_at_fork(before=_clear_all, after_in_child=_clear_all)
