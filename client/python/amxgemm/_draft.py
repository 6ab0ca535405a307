"""A model that is being built."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from ctypes import byref, c_void_p, sizeof
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from . import _library as c
from ._array import Array
from ._connection import Connection, when_collected
from ._description import Storage, describe_all
from ._errors import InvalidError, LimitError
from ._hold import Handle
from ._library import Kind, Layout, check, lib
from ._model import Model
from ._types import to_bytes, type_of
from ._weight import Weight, WeightInfo, weight_info

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._client import Client


class Draft:
    """From `Client.build_model`. Nobody else sees anything of it until it is published.

    Its `with` block publishes it at the end, or after an exception discards it.
    """

    def __init__(self, client: Client, description: c.ModelDescription) -> None:
        self._client, self._connection, self._pid = client, client._connection(), os.getpid()
        self._lock = threading.RLock()  # the library's draft is for one thread at a time
        pointer = c_void_p()
        self._unfinished = [pointer]  # empty once the library has consumed it
        when_collected(self, _discard, self._connection, self._unfinished, self._pid)
        check(lib.amxgemm_draft_begin(self._connection.handle, byref(description), byref(pointer)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self.discard()
        elif self._unfinished and os.getpid() == self._pid:
            self._published = self.publish()
            if not self._published.info.transient:  # which would end with its last holder
                self._published.close()

    def add_weight(
        self, name: str, data: Array | Sequence[Array], **storage: Unpack[Storage]
    ) -> WeightInfo:
        """Adds a matrix or a stack. The keywords are those of `Client.register`, but its flags."""
        descriptions, experts, _arrays = describe_all(data, name, 0, **storage)
        info = c.Info(struct_size=sizeof(c.Info))
        with self._pointer() as draft:
            check(lib.amxgemm_draft_add_weight(draft, descriptions, experts, byref(info)))
        return weight_info(info)

    def add_held(self, name: str, weight: Weight, type: str, layout: Layout = "nk") -> None:
        """Adds one of this user's weights that has a name or a model, without needing its values.

        `type` and `layout` are those in which it was given, as an `Entry` has them.
        """
        entry = c.Entry(
            struct_size=sizeof(c.Entry),
            name=c.name(name),
            type=c.string("the type", type.encode()),
            weight=weight.id,
            layout=c.enumerator("layout", layout, c.LAYOUTS),
        )
        with self._pointer() as draft:
            check(lib.amxgemm_draft_add_held(draft, byref(entry)))

    def add_tensor(self, name: str, array: Array | np.generic) -> None:
        """Adds an array of any shape, such as a norm or a bias, to be read back as it is."""
        if isinstance(array, np.generic):
            array = np.asarray(array)
        type_ = type_of(name, array)
        self._add_bytes(name, "tensor", type_, array.shape, to_bytes(array))

    def add_metadata(self, name: str, data: bytes | str) -> None:
        """Adds a file such as "config.json". Text is stored as UTF-8."""
        encoded = data.encode() if isinstance(data, str) else data
        self._add_bytes(name, "metadata", "", (), np.frombuffer(encoded, np.uint8))

    def publish(self) -> Model:
        """Makes this the current version in one step, and opens it; or else changes nothing."""
        handle = Handle(self._connection)
        with self._pointer():
            check(lib.amxgemm_draft_publish(self._unfinished.pop(), byref(handle.pointer)))
        return Model(self._client, handle)

    def discard(self) -> None:
        """Does nothing to a draft that is published."""
        if os.getpid() == self._pid:
            with self._lock:
                _discard(self._connection, self._unfinished, self._pid)

    def _add_bytes(
        self, name: str, kind: Kind, type_: str, shape: Sequence[int], data: NDArray[np.uint8]
    ) -> None:
        if len(shape) > c.MAX_RANK:
            raise LimitError(f"{name} has {len(shape)} dimensions, over the limit of {c.MAX_RANK}")
        entry = c.Entry(
            struct_size=sizeof(c.Entry),
            name=c.name(name),
            kind=c.KINDS[kind],
            rank=len(shape),
            shape=tuple(shape),
            type=type_.encode(),
            bytes=data.size,
        )
        with self._pointer() as draft:
            check(lib.amxgemm_draft_add_bytes(draft, byref(entry), data.ctypes.data))

    @contextlib.contextmanager
    def _pointer(self) -> Iterator[c_void_p]:
        if os.getpid() != self._pid:
            raise InvalidError("the draft belongs to the process that began it")
        with self._lock:
            if not self._unfinished:
                raise InvalidError("the draft has been published or discarded")
            yield self._unfinished[0]


def _discard(_connection: Connection, unfinished: list[c_void_p], pid: int) -> None:
    if unfinished and os.getpid() == pid:
        lib.amxgemm_draft_discard(unfinished.pop())
