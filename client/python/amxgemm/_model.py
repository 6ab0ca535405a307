"""One version of a model, as its users see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from ctypes import byref, sizeof
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from . import _library as c
from ._errors import InvalidError
from ._hold import Handle, Hold
from ._library import Kind, Layout, check, lib
from ._types import to_array
from ._weight import WeightInfo, weight_info

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._client import Client


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: int
    """The same entries under the same name have the same version."""
    prefix: str
    """`Client.lookup` finds each weight of the current version as this + its name."""
    entries: int
    stored_bytes: int
    """Whether or not other models share them."""
    public: bool
    transient: bool
    owner: int


def model_info(info: c.ModelInfo) -> ModelInfo:
    return ModelInfo(
        name=info.name.decode(),
        version=info.version,
        prefix=info.prefix.decode(),
        entries=info.entries,
        stored_bytes=info.bytes,
        public=bool(info.flags & c.PUBLIC),
        transient=bool(info.flags & c.TRANSIENT),
        owner=info.owner,
    )


@dataclass(frozen=True)
class Entry:
    """A part of a model, without its values."""

    kind: Kind
    shape: tuple[int, ...]
    """Of a weight as it was given: k x n in the layout "kn"."""
    type: str
    """As safetensors or GGUF spells it, such as "BF16". Of a weight, the type that was given."""
    layout: Layout
    stored_bytes: int
    weight_id: int
    """0 unless it is a weight."""


class Model(Mapping[str, "WeightInfo | NDArray[Any]"]):
    """A version of a model, from `Client.open_model`: its weights and other tensors, by name.

    It never changes. The daemon keeps it, whatever is replaced or dropped, until it is closed or
    collected and so is every weight that was taken from it. It can be forked and pickled.

    A tensor is read each time, into a new array. Of the types that NumPy lacks, BF16 comes as
    float32, and the others as a vector of their bytes.
    """

    info: ModelInfo
    entries: Mapping[str, Entry]
    """Those of the metadata too."""

    def __init__(self, client: Client, handle: Handle) -> None:
        info = c.ModelInfo(struct_size=sizeof(c.ModelInfo))
        check(lib.amxgemm_model_describe(handle.pointer, byref(info)))
        self.info = model_info(info)
        self.entries = dict(_entry(handle, index) for index in range(info.entries))
        self._client = client
        self._hold: Hold | None = Hold(info.name, info.version)
        self._hold.keep(client, handle)

    __eq__ = object.__eq__  # Mapping's would read every tensor
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Model({self.name!r}, version={self.version:#x})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._hold = None

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def version(self) -> int:
        return self.info.version

    @property
    def metadata(self) -> Mapping[str, bytes]:
        """Files such as "config.json", each read when it is asked for."""
        return _Metadata(self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.entries and name not in self.metadata

    def __iter__(self) -> Iterator[str]:
        return (name for name, entry in self.entries.items() if entry.kind != "metadata")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> WeightInfo | NDArray[Any]:
        if name in self.metadata:
            raise KeyError(f"{name!r} is metadata; use .metadata[{name!r}]")
        if name not in self:
            raise KeyError(name)
        entry = self.entries[name]
        if entry.kind == "weight":
            return self.weight(name)
        return to_array(self.read(name), entry.type, entry.shape)

    def weight(self, name: str) -> WeightInfo:
        """`model[name]`, for one that must be a weight. Its values never change."""
        entry, hold = self.entries[name], self._open_hold()
        if entry.kind != "weight":
            raise InvalidError(f"{name!r} of the model {self.name!r} is no weight: {entry}")
        connection, info = self._client._connection(), c.Info(struct_size=sizeof(c.Info))
        hold.take(self._client, connection)
        check(lib.amxgemm_describe(connection.handle, entry.weight_id, byref(info)))
        return weight_info(info, hold)

    def read(self, name: str) -> NDArray[np.uint8]:
        """The bytes of a tensor or of metadata. For a weight there is `Client.read_rows`."""
        entry = self.entries[name]
        if entry.kind == "weight":
            raise InvalidError(f"{name!r} is a weight, which read_rows reads")
        handle = self._open_hold().handle(self._client, self._client._connection())
        data = np.empty(entry.stored_bytes, np.uint8)
        check(lib.amxgemm_model_read(handle.pointer, name.encode(), 0, data.size, data.ctypes.data))
        return data

    def _open_hold(self) -> Hold:
        if (hold := self._hold) is None:
            raise InvalidError(f"the model {self.name!r} is closed")
        return hold


class _Metadata(Mapping[str, bytes]):
    def __init__(self, model: Model) -> None:
        self._model = model

    def __contains__(self, name: Any) -> bool:
        entry = self._model.entries.get(name)
        return entry is not None and entry.kind == "metadata"

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._model.entries if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise KeyError(name)
        return self._model.read(name).tobytes()


def _entry(handle: Handle, index: int) -> tuple[str, Entry]:
    entry = c.Entry(struct_size=sizeof(c.Entry))
    check(lib.amxgemm_model_entry(handle.pointer, index, byref(entry)))
    return entry.name.decode(), Entry(
        kind=get_args(Kind)[entry.kind - 1],
        shape=tuple(entry.shape[: entry.rank]),
        type=entry.type.decode(),
        layout=get_args(Layout)[entry.layout],
        stored_bytes=entry.bytes,
        weight_id=entry.weight,
    )
