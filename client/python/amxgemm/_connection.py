"""Owns one amxgemm_client handle."""

import weakref
from collections.abc import Callable
from ctypes import byref, c_void_p

from ._collector import Collector
from ._library import Options, check, lib


def when_collected(owner: object, release: Callable[..., object], *arguments: object) -> None:
    """Unlike with __del__, the arguments outlive the owner even if they share a garbage cycle."""
    # At exit, other threads and handlers may still be using the owner.
    weakref.finalize(owner, release, *arguments).atexit = False


class Connection:
    """Every block, ticket and running call refers to this, so it is never closed under one."""

    def __init__(self, socket: bytes | None, options: Options) -> None:
        self.handle = c_void_p()
        self.collector = Collector(self.handle)
        when_collected(self, lib.amxgemm_disconnect, self.handle)
        check(lib.amxgemm_connect(socket, byref(options), byref(self.handle)))
