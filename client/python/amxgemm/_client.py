"""The calls of amxgemm.h, on arrays."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Sequence
from ctypes import byref, c_uint64, sizeof
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _library as c
from ._array import Array, result_for
from ._block import Block
from ._connection import Connection
from ._description import describe_all
from ._draft import Draft
from ._errors import InvalidError
from ._hold import Handle
from ._library import DType, Layout, Transport, check, lib
from ._model import Model, ModelInfo, model_info
from ._op import Fused, Op, encode, result_shape
from ._ticket import Ticket, run
from ._weight import Weight, WeightInfo, weight_info

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Like = TypeVar("Like", bound=Array)


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    priority: int = 0,
    transport: Transport | None = None,
    timeout: float = 3.0,
    stall_timeout: float | None = None,
) -> Client:
    """Connects to the daemon at `socket`, or $AMXGEMM_SOCKET, or else that of this NUMA node.

    Among this user's busy connections, a `priority` p > 0 gets 1 + p times the normal share of the
    user's time, and -p gets 1 / (1 + p).

    `timeout` is the seconds to spend on reaching a daemon, each time. Calls fail once the daemon
    has shown no progress for `stall_timeout` seconds; a long job is progress. That may be math.inf,
    and is by default from $AMXGEMM_STALL_TIMEOUT_MS, or else 30.
    """
    if not 0 < timeout < math.inf:
        raise InvalidError(f"timeout {timeout} is not a positive number of seconds")
    options = c.Options(
        struct_size=sizeof(c.Options),
        priority=c.integer("priority", priority, 32),
        transport=c.enumerator("transport", transport, c.TRANSPORTS),
        connect_timeout_ms=c.integer("timeout in ms", math.ceil(timeout * 1000), 64),
        stall_timeout_ms=_stall_timeout_ms(stall_timeout),
    )
    # Settled now, so that a child finds the same daemon whatever its directory or environment.
    socket = socket or os.environ.get("AMXGEMM_SOCKET")
    path = c.string("the socket", os.fsencode(os.path.abspath(socket))) if socket else None
    client = Client(path, options)
    client._connection()
    return client


def _stall_timeout_ms(seconds: float | None) -> int:
    if seconds is None:
        return 0
    if not seconds > 0:
        raise InvalidError(f"stall_timeout {seconds} is not a positive number of seconds")
    if seconds == math.inf:
        return -1
    return c.integer("stall_timeout in ms", math.ceil(seconds * 1000), 64)


class Client:
    """A connection to the daemon, from `connect`. Any number of threads may call on it at once.

    A forked child, or a copy made by `copy` or `pickle`, connects anew when it first needs to.
    """

    def __init__(self, socket: bytes | None, options: c.Options) -> None:
        self._address = socket, options
        # By process ID, which notices a fork however it was made. None once closed.
        self._connections: dict[int, Connection] | None = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, self._address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Refuses further calls. The connection ends with its last array, ticket and model."""
        self._connections = None

    def _connection(self) -> Connection:
        connections, pid = self._connections, os.getpid()
        if connections is None:
            raise InvalidError("the client is closed")
        if pid not in connections:
            for ancestor in set(connections) - {pid}:
                connections.pop(ancestor, None)
            # Atomic, and needs no lock that a fork could leave held.
            connections.setdefault(pid, Connection(*self._address))
        return connections[pid]

    def _connection_for(self, *weights: Weight) -> Connection:
        """Also has it hold the versions of the models that they were taken from."""
        connection = self._connection()
        for weight in weights:
            if weight._hold:
                weight._hold.take(self, connection)
        return connection

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """An array in shared memory, which the daemon uses in place; other arrays are copied.

        It is freed with its last view. Making one costs a round trip, so keep it and reuse it.
        """
        dims = [operator.index(dim) for dim in (shape if isinstance(shape, Sequence) else [shape])]
        dtype = np.dtype(dtype)
        if dtype.hasobject:
            raise InvalidError("Python objects cannot be put in shared memory")
        if any(dim < 0 for dim in dims):
            raise InvalidError(f"the shape {shape} has a negative dimension")
        size = math.prod(dims) * dtype.itemsize
        return np.asarray(Block(self._connection(), max(size, 1)))[:size].view(dtype).reshape(dims)

    def register(
        self,
        data: Array | Sequence[Array],
        name: str | None = None,
        *,
        layout: Layout = "nk",
        store_as: DType | None = None,
        group_size: int | None = None,
        scales: Array | Sequence[Array] | None = None,
        zero_points: Array | Sequence[Array] | None = None,
        group_index: Array | Sequence[Array] | None = None,
        s4_columns: int | None = None,
        bytes_of: DType | None = None,
        activation_bits: int | None = None,
        replace: bool = False,
        public: bool = False,
        transient: bool = False,
    ) -> Weight:
        """Has the daemon keep `data`, which is n x k, or k x n with the layout "kn".

        With three dimensions, or as a list of matrices, it is a stack of experts, which an op takes
        with a `Routing`. Any `scales`, `zero_points` and `group_index` are then stacked likewise.

        Registering the same content under the same name again gives the same weight, and other
        content raises ExistsError. A weight with no name ends with this process's connection.

        `store_as` converts or quantises, with a scale for each `group_size` inputs, or for each
        channel if that is 0. The default is 32 when quantising to s4, and otherwise 0. Of the
        block types, it can make q4_k and q6_k.

        Integers that are quantised already may come with f32 `scales` and s8 `zero_points`, each
        n x groups, or one for each channel if no `group_size` is given. With `s4_columns`, a row of
        `data` has that many s4 values, two in a byte, the first in the low nibble. fp8 takes
        `scales` too; its `data` is float8_e4m3fn, or uint8 with `bytes_of="fp8"`. Where
        groups are scattered, `group_index` has the group of each of the k inputs, as int32.

        With a block type of GGUF, such as `bytes_of="q4_k"`, `data` is uint8, and each row is the
        blocks of one channel, as the gguf package reads them.

        `activation_bits`, 8 or 16, is the precision at which a quantised weight takes a floating
        `a`; by default the daemon chooses. With 32, a bf16 weight gives an f32 one's results.
        amxgemm.h describes that and the three flags.
        """
        descriptions, experts, _arrays = describe_all(
            data,
            name,
            replace * c.REPLACE | public * c.PUBLIC | transient * c.TRANSIENT,
            layout=layout,
            store_as=store_as,
            group_size=group_size,
            scales=scales,
            zero_points=zero_points,
            group_index=group_index,
            s4_columns=s4_columns,
            bytes_of=bytes_of,
            activation_bits=activation_bits,
        )
        connection, out = self._connection(), c_uint64()
        if experts:
            check(lib.amxgemm_register_stack(connection.handle, descriptions, experts, byref(out)))
        else:
            check(lib.amxgemm_register(connection.handle, descriptions, byref(out)))
        first = descriptions[0]
        dtype = get_args(DType)[(first.store_as or first.dtype) - 1]
        return Weight(out.value, first.n, first.k, dtype, experts=experts)

    def lookup(self, name: str) -> WeightInfo:
        """This user's weight of that name, or else the public one. Raises NotFoundError."""
        connection, info = self._connection(), c.Info(struct_size=sizeof(c.Info))
        check(lib.amxgemm_lookup(connection.handle, c.name(name), byref(info)))
        return weight_info(info)

    def unregister(self, weight: Weight) -> None:
        """Drops a weight for every process; of a transient one, only this connection's hold."""
        connection = self._connection()
        check(lib.amxgemm_unregister(connection.handle, weight.id))

    def read_rows(self, weight: Weight, rows: ArrayLike) -> NDArray[np.float32]:
        """W[rows] as stored, so that an embedding table needs no copy beside the output layer.

        In a stack, channel j of expert e is row e * n + j.
        """
        indexes = np.asarray(rows)
        if indexes.size and indexes.dtype.kind not in "iu":
            raise InvalidError(f"rows is {indexes.dtype}, and needs integers")
        indexes = indexes.astype(np.int64, order="C", copy=False)
        out = np.empty((*indexes.shape, weight.k), np.float32)
        connection = self._connection_for(weight)
        check(
            lib.amxgemm_read_rows(
                connection.handle, weight.id, indexes.ctypes.data, indexes.size, out.ctypes.data
            )
        )
        return out

    @overload
    def matmul(self, weight: Weight, a: Like, out: None = None, **fused: Unpack[Fused]) -> Like: ...
    @overload
    def matmul(self, weight: Weight, a: Array, out: Like, **fused: Unpack[Fused]) -> Like: ...
    def matmul(
        self, weight: Weight, a: Array, out: Array | None = None, **fused: Unpack[Fused]
    ) -> Array:
        """Runs one `Op` and returns `out`, by default a new array: like a, or f32 for integers."""
        if out is None:
            if fused.get("beta"):
                raise InvalidError("beta scales what is in out, and there is no out")
            out = result_for(a, *result_shape(weight, fused.get("routing")))
        run(self._connection_for(weight), *encode(Op(weight, a, out, **fused)))
        return out

    def submit(self, ops: Iterable[Op]) -> Ticket:
        """Queues ops without waiting. Each sees what earlier ones write; others run side by side.

        Leave their arrays alone until the ticket's `wait` returns.
        """
        ops = list(ops)
        encoded = [encode(op) for op in ops]
        connection = self._connection_for(*(op.weight for op in ops))
        return Ticket(connection, b"".join(op.fields for op in encoded), encoded)

    def build_model(
        self,
        name: str,
        *,
        prefix: str | None = None,
        replace: bool = False,
        extend: bool = False,
        public: bool = False,
        transient: bool = False,
    ) -> Draft:
        """Starts a model, to be filled in a `with` block and published in one step at its end.

        Publishing what is there already succeeds. Other content raises ExistsError, unless it is to
        `replace` that. With `extend`, the model keeps the entries that the draft does not have. A
        `transient` model ends when the draft and all who opened it have gone.

        `lookup` finds each weight of the current version as `prefix` + its name. The default is the
        model's name and a slash.
        """
        flags = replace * c.REPLACE | public * c.PUBLIC | transient * c.TRANSIENT
        description = c.ModelDescription(
            struct_size=sizeof(c.ModelDescription),
            name=c.name(name),
            prefix=None if prefix is None else c.name(prefix),
            flags=flags | extend * c.EXTEND,
        )
        return Draft(self, description)

    def open_model(self, name: str, version: int | None = None) -> Model:
        """This user's model of that name, or else the public one. Raises NotFoundError.

        A `version` other than the current one must still be open somewhere.
        """
        if version is not None and not 0 < operator.index(version) < 1 << 64:
            raise InvalidError(f"version {version} is not from 1 to 2^64 - 1")
        return Model(self, Handle.open(self._connection(), c.name(name), version or 0))

    def list_models(self) -> list[ModelInfo]:
        """The current versions of this user's models and of the public ones."""
        connection, models = self._connection(), []
        failures: list[BaseException] = []

        def visit(info: Any, _context: object) -> bool:
            try:
                models.append(model_info(info.contents))
            except BaseException as failure:  # such as Ctrl-C, which ctypes would swallow
                failures.append(failure)
            return bool(failures)

        check(lib.amxgemm_model_list(connection.handle, c.Visitor(visit), None))
        if failures:
            raise failures[0]
        return models

    def drop_model(self, name: str) -> None:
        """Frees the name. Whoever has a version open keeps it. Raises NotFoundError."""
        connection = self._connection()
        check(lib.amxgemm_model_drop(connection.handle, c.name(name)))
