"""Keeps one version of a model in the daemon, in each process that uses it."""

from __future__ import annotations

import os
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ._connection import Connection, when_collected
from ._errors import NotFoundError
from ._library import check, lib

if TYPE_CHECKING:
    from ._client import Client


class Handle:
    """Owns one amxgemm_model, which a call of the library is to put in `pointer`."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.pointer = connection, c_void_p()
        when_collected(self, _close, connection, self.pointer)

    @classmethod
    def open(cls, connection: Connection, name: bytes, version: int) -> Handle:
        self = cls(connection)
        check(lib.amxgemm_model_open(connection.handle, name, version, byref(self.pointer)))
        return self


def _close(_connection: Connection, pointer: c_void_p) -> None:
    lib.amxgemm_model_close(pointer)


class Hold:
    """A model and its weights share one, so the version lasts until the last of them has gone.

    Each connection that uses the version opens it. So a forked child, or a copy made by `pickle`,
    keeps it too; and after a restart, whichever connection is busy tells the new daemon.
    """

    def __init__(self, name: bytes, version: int) -> None:
        self._identity = name, version
        self._handles: WeakKeyDictionary[Client, Handle] = WeakKeyDictionary()
        self._first: dict[int, Handle] = {}  # of this process ID; it outlasts its client

    def __reduce__(self) -> tuple[Any, ...]:
        return Hold, self._identity

    def __deepcopy__(self, memo: object) -> Hold:
        return self

    def keep(self, client: Client, handle: Handle) -> None:
        self._handles[client] = handle
        if os.getpid() not in self._first:
            self._first = {os.getpid(): handle}

    def handle(self, client: Client, connection: Connection) -> Handle:
        handle = self._handles.get(client)
        if handle is None or handle.connection is not connection:
            self.keep(client, handle := Handle.open(connection, *self._identity))
        return handle

    def take(self, client: Client, connection: Connection) -> None:
        """Before a weight is used. Its ID stands for its values, whichever model has them now."""
        try:  # noqa: SIM105 (suppress is slow, and this runs for every product)
            self.handle(client, connection)
        except NotFoundError:
            pass
