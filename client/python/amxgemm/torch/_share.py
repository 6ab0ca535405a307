"""Puts a model's values in the daemon, and makes the model use them there."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

import torch
from torch import Tensor, nn

from .._client import Client, connect
from .._description import default_group_size
from .._errors import Error, ExistsError, InvalidError, NotFoundError, WorkLostError
from .._library import DType
from .._model import Model
from .._types import type_of
from ._attach import advice, attach, limit_threads
from ._checkpoint import as_given, check_config, match
from ._inventory import Part, take_inventory
from ._leftovers import adapter_of, check_leftovers
from ._migration import drop_unmigrated, migrate
from ._origin import files_of, origin_of
from ._record import RECORD, Options, Record, check_same, conflict, encode, record_of
from ._values import holds

Module = TypeVar("Module", bound=nn.Module)


def share(
    model: Module,
    name: str,
    *,
    store_as: DType | None = None,
    group_size: int | None = None,
    activation_bits: int | None = None,
    exclude: Collection[str] = (),
    replace: bool = False,
    threads: int | None = 1,
    client: Client | None = None,
) -> Module:
    """Moves the weights of linear layers, embeddings and experts to the daemon, for inference.

    The first process to use `name` publishes the model under it, unless amxgemmctl has loaded it.
    Later ones are checked against it, and get ExistsError if their model or options differ; with
    `replace`, theirs becomes the next version. A model on the meta device gets all of its values
    from the daemon. The model is changed in place, only on success, and returned. It keeps its
    version for as long as it lives.

    `store_as`, `group_size` and `activation_bits` are those of `Client.register`, for the weights
    that are multiplied. `exclude` has glob patterns for modules to leave alone. Each thread that
    runs the model connects as `client` did, or by default as `amxgemm.connect()` does.

    PyTorch is set to use `threads` threads, as idle ones spin on the cores that the daemon needs.
    None leaves it alone, and so does $OMP_NUM_THREADS.
    """
    if not name:
        raise InvalidError("the name is empty")
    parts = take_inventory(model, [exclude] if isinstance(exclude, str) else exclude)
    if not any(part.layout for part in parts):
        raise InvalidError(
            "the model has no nn.Linear, Conv1D, nn.Embedding or experts to share, in float32,"
            " bfloat16 or float16" + advice(parts)
        )
    is_meta = any(part.tensor.is_meta for part in parts)
    if replace and is_meta:
        raise InvalidError("replace needs values, and this model is on the meta device")
    groups = default_group_size(store_as) if group_size is None else group_size
    options = Options(store_as, groups, activation_bits)
    record = {
        "options": options.record(),
        "tensors": {part.path: part.describe() for part in parts},
        "origin": origin_of(model),
    }
    client = copy.copy(client) if client else connect()
    limit_threads(threads)

    publish = functools.partial(_publish, client, name, model, parts, options, record, replace)
    stored, is_ours = _find_or_publish(client, name, None if is_meta else publish, replace)
    del publish  # whose parts would keep the weights
    if (held := record_of(stored)) is None:
        if is_meta:
            check_config(model, stored)
        if is_meta and adapter_of(stored):
            raise conflict(name, "it has an adapter, which only from_pretrained applies")
        parts = match(model, parts, stored)
        _check_options(stored, parts, store_as, group_size, activation_bits)
    else:
        check_same(name, held["options"], record["options"])
        if is_meta:
            check_same(name, held["origin"], record["origin"])
            parts = match(model, parts, stored)
        else:  # the same values are the same model, wherever they came from
            _check_tensors(stored, held, parts)
    if is_meta:
        check_leftovers(model, parts, stored, is_same_class=True)
    if not is_ours:
        _check_values(client, stored, parts)
    attach(model, parts, stored, client)
    return model


def unshare(name: str, *, client: Client | None = None) -> None:
    """Frees a model's name. Its memory is freed once no process runs it any more."""
    client = client or connect()
    try:
        client.drop_model(name)
    except NotFoundError:
        if not drop_unmigrated(client, name):
            raise NotFoundError(f"the daemon has no model named {name!r}") from None
    drop_unmigrated(client, name)


def open_or_migrate(client: Client, name: str) -> Model | None:
    """A migration fails if another process is quicker, so then there is a second look."""
    for attempt in Client.open_model, migrate, Client.open_model:
        with contextlib.suppress(NotFoundError):
            return attempt(client, name)
    return None


def _find_or_publish(
    client: Client, name: str, publish: Callable[[], Model] | None, replace: bool
) -> tuple[Model, bool]:
    """Also returns whether `publish` has just made it. A model without values has none."""
    if replace:
        with contextlib.suppress(NotFoundError, ExistsError):  # so that all of it is replaced
            migrate(client, name)
    elif (stored := open_or_migrate(client, name)) is not None:
        return stored, False
    if publish is None:
        raise NotFoundError(
            f"the daemon has no model named {name!r}, and this one is on the meta device; share a"
            " model that has its weights first, or load it with amxgemmctl"
        )
    try:
        with contextlib.suppress(WorkLostError):  # a draft goes with its daemon
            return publish(), True
        return publish(), True
    except ExistsError:
        if (stored := open_or_migrate(client, name)) is None:
            raise
        return stored, False  # another process was quicker


def _publish(
    client: Client,
    name: str,
    model: nn.Module,
    parts: list[Part],
    options: Options,
    record: Record,
    replace: bool,
) -> Model:
    with client.build_model(name, replace=replace) as draft:
        for part in parts:
            tensor = part.tensor.detach()
            # A table that is only read gains no speed from losing precision.
            storage = options if part.is_multiplied else Options()
            try:
                if part.layout:
                    dense = tensor.resolve_neg().contiguous()
                    if storage == Options() and _is_widened_bf16(dense):
                        storage = Options("bf16", activation_bits=32)
                    draft.add_weight(part.path, dense, layout=part.layout, **storage._asdict())
                else:
                    draft.add_tensor(part.path, tensor)
            except Error as error:
                raise type(error)(f"{part.path}: {error}") from None
        for file, text in files_of(model).items():
            draft.add_metadata(file, text)
        draft.add_metadata(RECORD, encode(record))
        return draft.publish()


def _is_widened_bf16(dense: Tensor) -> bool:
    """As most models that run in f32 are. Half the bytes then give the same results."""
    return dense.dtype is torch.float32 and not dense.view(torch.int16)[..., ::2].any()


def _check_tensors(stored: Model, held: Record, parts: list[Part]) -> None:
    for part in parts:
        if held["tensors"].get(part.path, "").startswith("local"):
            part.layout = None  # whoever shared it excluded that, or could not move it
    check_same(stored.name, held["tensors"], {part.path: part.describe() for part in parts})
    for path in held["tensors"].keys() - stored.keys():
        raise conflict(stored.name, f"{path} has been dropped from it")


def _check_options(
    stored: Model,
    parts: list[Part],
    store_as: DType | None,
    group_size: int | None,
    activation_bits: int | None,
) -> None:
    """Whoever loaded a checkpoint has settled the options that this caller leaves open."""
    for part in parts:
        if part.layout and part.is_multiplied:
            weight = stored.weight(source := part.entries[0][0])
            is_whole = group_size is not None and group_size >= weight.k
            for option, there, here in [
                ("store_as", weight.dtype, store_as),
                ("group_size", weight.group_size, 0 if is_whole else group_size),
                ("activation_bits", weight.activation_bits, activation_bits or None),
            ]:
                if here not in (None, there):
                    difference = f"{option} of {source} is {there} there, and {here} here"
                    raise conflict(stored.name, difference)


def _check_values(client: Client, stored: Model, parts: list[Part]) -> None:
    for part in parts:
        for source, tensor in [] if part.tensor.is_meta else _by_entry(stored, part):
            if not holds(client, stored, source, tensor):
                given, ours = stored.entries[source].type, type_of(part.path, tensor.detach())
                types = "" if given == ours else f" (made from {given}, where this is {ours})"
                raise conflict(stored.name, f"{source} has other values there{types}")


def _by_entry(stored: Model, part: Part) -> Iterator[tuple[str, Tensor]]:
    if part.source:
        yield part.source, as_given(stored, part.source, part)
    for index, block in enumerate(part.blocks):
        stack = part.tensor.chunk(len(part.blocks), 1)[index]
        is_stack = len(stored.entries[block[0]].shape) == 3
        yield from zip(block, [stack] if is_stack else stack, strict=True)
