"""Puts a model's values in the daemon, and makes the model use them there."""

import contextlib
import json
from collections.abc import Collection
from typing import TypeVar

from torch import Tensor, nn

from .._client import Client, connect
from .._description import default_group_size
from .._errors import Error, ExistsError, InvalidError, NotFoundError, WorkLostError
from .._library import DType, libc
from .._model import Model
from .._types import type_of
from ._checkpoint import match
from ._inventory import Part, is_linear, take_inventory
from ._layers import PerThread, SharedLinear, SharedWeight, refuse_state_dict
from ._migration import drop_unmigrated, migrate
from ._origin import origin_of
from ._record import RECORD, Options, Record, check_same, conflict, encode
from ._values import holds, read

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
    client: Client | None = None,
) -> Module:
    """Moves the weights of each nn.Linear, Conv1D and nn.Embedding to the daemon, for inference.

    The first process to use `name` publishes the model under it, unless amxgemmctl has loaded it.
    Later ones are checked against it, and get ExistsError if their model or options differ; with
    `replace`, theirs becomes the next version. A model on the meta device gets all of its values
    from the daemon. The model is changed in place, only on success, and returned. It keeps its
    version for as long as it lives.

    `store_as`, `group_size` and `activation_bits` are those of `Client.register`, for the weights
    that are multiplied. `exclude` has glob patterns for modules to leave alone. Each thread that
    runs the model connects as `client` did, or by default as `amxgemm.connect()` does.
    """
    if not name:
        raise InvalidError("the name is empty")
    parts = take_inventory(model, [exclude] if isinstance(exclude, str) else exclude)
    if not any(part.layout for part in parts):
        raise InvalidError("the model has no nn.Linear, Conv1D or nn.Embedding to share")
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
    local = PerThread(client or connect())
    client = local.client

    stored, is_ours = _find_or_publish(client, name, parts, options, record, replace)
    if RECORD in stored.metadata:
        _check_record(stored, record, is_meta)
    else:
        parts = match(model, parts, stored)
        _check_options(stored, parts, store_as, group_size, activation_bits)
    if not is_ours:
        _check_values(client, stored, parts)

    _attach(stored, parts, local)
    parts.clear()  # the last references to the model's own weights
    libc.malloc_trim(0)  # or glibc would keep the memory of all but the largest
    model.eval()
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


def _open(client: Client, name: str) -> Model | None:
    """A migration fails if another process is quicker, so then there is a second look."""
    for attempt in Client.open_model, migrate, Client.open_model:
        with contextlib.suppress(NotFoundError):
            return attempt(client, name)
    return None


def _find_or_publish(
    client: Client, name: str, parts: list[Part], options: Options, record: Record, replace: bool
) -> tuple[Model, bool]:
    """Also returns whether it has just been made of these parts."""
    if replace:
        with contextlib.suppress(NotFoundError, ExistsError):  # so that all of it is replaced
            migrate(client, name)
    elif (stored := _open(client, name)) is not None:
        return stored, False
    if any(part.tensor.is_meta for part in parts):
        raise NotFoundError(
            f"the daemon has no model named {name!r}, and this one is on the meta device; share a"
            " model that has its weights first, or load it with amxgemmctl"
        )
    try:
        with contextlib.suppress(WorkLostError):  # a draft goes with its daemon
            return _publish(client, name, parts, options, record, replace), True
        return _publish(client, name, parts, options, record, replace), True
    except ExistsError:
        if (stored := _open(client, name)) is None:
            raise
        return stored, False  # another process was quicker


def _publish(
    client: Client, name: str, parts: list[Part], options: Options, record: Record, replace: bool
) -> Model:
    with client.build_model(name, replace=replace) as draft:
        for part in parts:
            tensor = part.tensor.detach()
            # A table that is only read gains no speed from losing precision.
            storage = (options if part.is_multiplied else Options())._asdict()
            try:
                if part.layout:
                    draft.add_weight(part.path, tensor.contiguous(), layout=part.layout, **storage)
                else:
                    draft.add_tensor(part.path, tensor)
            except Error as error:
                raise type(error)(f"{part.path}: {error}") from None
        draft.add_metadata(RECORD, encode(record))
        return draft.publish()


def _check_record(stored: Model, ours: Record, is_meta: bool) -> None:
    """The same values are the same model, wherever they came from."""
    held: Record = json.loads(stored.metadata[RECORD])
    for section in ["options", "tensors", "origin"] if is_meta else ["options", "tensors"]:
        check_same(stored.name, held[section], ours[section])
    for path in ours["tensors"].keys() - stored.keys():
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
        if part.source and part.layout and part.is_multiplied:
            weight = stored.weight(part.source)
            is_whole = group_size is not None and group_size >= weight.k
            for option, there, here in [
                ("store_as", weight.dtype, store_as),
                ("group_size", weight.group_size, 0 if is_whole else group_size),
                ("activation_bits", weight.activation_bits, activation_bits or None),
            ]:
                if here not in (None, there):
                    difference = f"{option} of {part.source} is {there} there, and {here} here"
                    raise conflict(stored.name, difference)


def _check_values(client: Client, stored: Model, parts: list[Part]) -> None:
    for part in parts:
        if not part.source or part.tensor.is_meta:
            continue
        if not holds(client, stored, part.source, part.tensor):
            given, ours = stored.entries[part.source].type, type_of(part.path, part.tensor.detach())
            types = "" if given == ours else f" (made from {given}, where this is {ours})"
            raise conflict(stored.name, f"{part.source} has other values there{types}")


def _attach(stored: Model, parts: list[Part], local: PerThread) -> None:
    replacements = [_replacement(stored, part, local) for part in parts]
    for part, replacement in zip(parts, replacements, strict=True):
        for module, attribute in set(part.places.values()):
            if part.layout:
                delattr(module, attribute)  # so that it is no longer a parameter
                module.register_state_dict_pre_hook(refuse_state_dict)  # type: ignore[no-untyped-call]
                if is_linear(module):
                    module.__class__ = SharedLinear
            setattr(module, attribute, replacement)


def _replacement(stored: Model, part: Part, local: PerThread) -> Tensor:
    """Even local tensors that have values are replaced: they may keep a whole checkpoint mapped."""
    old = part.tensor
    if part.source is None:
        new = old.detach().clone()
    elif part.layout:
        return SharedWeight(part.path, old.shape, old.dtype, stored.weight(part.source), local)
    else:
        new = read(local.client, stored, part.source, old.dtype)
    return nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
