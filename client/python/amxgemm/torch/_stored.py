"""Where a parameter's values are in the daemon, and the small tensor that stands for them."""

import json
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._client import Client
from .._errors import InvalidError
from .._library import Options
from .._model import Model
from .._weight import Weight
from ._lanes import Lanes

# The layers that get the same input as one, by weight ID; None for those that proved not to.
Followers = dict[int, tuple[Weight, torch.Tensor | None] | None]


class Version:
    """An open model, with the lanes on which this process runs it."""

    def __init__(self, client: Client, model: Model) -> None:
        self.model, self.lanes = model, Lanes(client)
        socket, options = client._address
        self.address = socket and os.fsdecode(socket), bytes(options).hex()


class Stored:
    """A matrix of n x k, or a stack of them.

    It is usually one entry. But a checkpoint may have a stack's gate and up apart, as *blocks* of
    its channels, and may have each block as an entry for each expert.
    """

    def __init__(self, version: Version, names: Sequence[Sequence[str]]) -> None:
        self.version, self.lanes, self.names = version, version.lanes, names
        self.blocks = [[version.model.weight(name) for name in block] for block in names]
        self.weight = first = self.blocks[0][0]
        self.n, self.k = sum(block[0].n for block in self.blocks), first.k
        self.experts = first.experts or (len(names[0]) if len(names[0]) > 1 else 0)
        self.followers: Followers = {}
        self.being_saved = weakref.WeakValueDictionary[object, torch.Tensor]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._description(),)

    def __deepcopy__(self, memo: object) -> "Stored":
        return self

    def new_handle(self) -> torch.Tensor:
        """What ops take for it. Its bytes say where it is, so that it outlasts being copied."""
        handle = torch.from_numpy(np.frombuffer(self._description(), np.uint8).copy())
        vars(handle)["stored"] = self
        return handle

    def rows(self, indexes: NDArray[np.int64]) -> NDArray[np.float32]:
        """Channel j of expert e is row e * n + j."""
        count = self.n * max(self.experts, 1)
        outside = indexes[(indexes < 0) | (indexes >= count)]
        if outside.size:
            name = self.names[0][0]
            raise IndexError(f"index {outside[0]} is outside the {count} rows of {name}")
        lease = self.lanes.take()
        rows = self._read(lease.lane.client, indexes)
        self.lanes.put_back(lease)
        return rows

    def _read(self, client: Client, indexes: NDArray[np.int64]) -> NDArray[np.float32]:
        if len(self.blocks) == len(self.blocks[0]) == 1:
            return client.read_rows(self.weight, indexes)
        rows = np.empty((*indexes.shape, self.k), np.float32)
        experts, channels = np.divmod(indexes, self.n)
        for block in self.blocks:
            n = block[0].n
            inside = (channels >= 0) & (channels < n)
            if len(block) == 1:
                rows[inside] = client.read_rows(block[0], (experts * n + channels)[inside])
            else:
                for expert in np.unique(experts[inside]):
                    chosen = inside & (experts == expert)
                    rows[chosen] = client.read_rows(block[expert], channels[chosen])
            channels = channels - n
        return rows

    def _description(self) -> bytes:
        model = self.version.model
        return json.dumps([*self.version.address, model.name, model.version, self.names]).encode()


def stored_of(handle: torch.Tensor) -> Stored:
    stored: Stored | None = getattr(handle, "stored", None)
    if stored is None:
        if handle.dtype != torch.uint8:
            raise InvalidError("this graph was made for a weight in the daemon, and got its values")
        stored = vars(handle)["stored"] = _reopen(handle.numpy().tobytes())
    return stored


_reopened: weakref.WeakValueDictionary[object, Version] = weakref.WeakValueDictionary()


def _reopen(description: bytes) -> Stored:
    socket, options, name, number, names = json.loads(description)
    if (version := _reopened.get(key := (socket, options, name, number))) is None:
        settings = Options.from_buffer_copy(bytes.fromhex(options))
        client = Client(socket and os.fsencode(socket), settings)
        version = _reopened[key] = Version(client, client.open_model(name, number))
    return Stored(version, names)
