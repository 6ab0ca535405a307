"""Makes a model use the values that are in the daemon."""

import ctypes
import functools
import logging
import os
import warnings

import torch
from torch import Tensor, nn

from .._client import Client
from .._errors import InvalidError
from .._library import libc
from .._model import Model
from ._checkpoint import is_turned
from ._experts import route, stack_layout
from ._fusion import fuse
from ._inventory import Part
from ._local import release_checkpoint
from ._report import report
from ._stored import Stored, Version
from ._values import read
from ._weight import mark_for_saving, parameter

_MUCH = 0.2  # of the parameters' bytes
_OMP_PAUSE_SOFT = 1


def limit_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise InvalidError(f"threads is {threads}, and needs to be at least 1, or None")
    if threads is not None and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads)
        _renew_pool_in_children()


@functools.cache
def _renew_pool_in_children() -> None:
    """Once a count is set, each new thread applies it to a pool that a child must first make again.

    PyTorch does that without a lock, and fails an assertion if two threads try at once.
    """
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(torch.get_num_threads()))


def _end_openmp_threads() -> None:
    """They start again when needed. In a child, GNU's OpenMP would wait for them for ever."""
    if _pause_openmp:
        _pause_openmp(_OMP_PAUSE_SOFT)


_pause_openmp = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
os.register_at_fork(before=_end_openmp_threads)


def attach(model: nn.Module, parts: list[Part], stored: Model, client: Client) -> None:
    """Empties `parts`, which has the last references to the model's own weights."""
    warning = _warning(parts)
    _replace(parts, Version(client, stored), client)
    release_checkpoint(parts)
    parts.clear()
    libc.malloc_trim(0)  # or glibc would keep the memory of all but the largest
    model.eval()
    fuse(model)
    summary = f"{stored.name}: {report(model)}"
    logging.getLogger("amxgemm").info("%s", summary)
    if warning is not None:
        warnings.warn(summary + warning, stacklevel=3)


def advice(parts: list[Part]) -> str:
    if not any(part.is_quantised for part in parts):
        return ""
    return (
        ". To share a quantised checkpoint in its own format, use `amxgemmctl load` and"
        " amxgemm.torch.from_pretrained"
    )


def _warning(parts: list[Part]) -> str | None:
    """Vectors have to stay, and what was excluded is no surprise."""
    parameters = [part for part in parts if isinstance(part.tensor, nn.Parameter)]
    stayed = [p for p in parameters if not (p.layout or p.is_excluded) and p.tensor.ndim > 1]
    some, whole = (sum(part.tensor.nbytes for part in each) for each in (stayed, parameters))
    return advice(stayed) if some > _MUCH * whole else None


def _replace(parts: list[Part], version: Version, client: Client) -> None:
    with torch.inference_mode(False):
        replacements = [_replacement(part, version, client) for part in parts]
    layers = {
        module
        for part in parts
        for module, attribute in part.places.values()
        if part.layout and stack_layout(module, attribute)
    }
    for part, replacement in zip(parts, replacements, strict=True):
        for module, attribute in set(part.places.values()):
            if replacement is not getattr(module, attribute):
                setattr(module, attribute, replacement)
    for module in {module for part in parts if part.layout for module, _ in part.places.values()}:
        module._register_state_dict_hook(mark_for_saving)  # type: ignore[no-untyped-call]
    for module in layers:
        route(module)


def _replacement(part: Part, version: Version, client: Client) -> Tensor:
    old, dtype = part.tensor, part.dtype or part.tensor.dtype
    if part.layout:
        return parameter(Stored(version, part.entries), part.layout == "kn", dtype)
    if not old.is_meta:
        return old.requires_grad_(False) if old.is_leaf else old.detach()
    if part.source:
        new = read(client, version.model, part.source, dtype)
        new = new.mT.contiguous() if is_turned(version.model, part.source, part) else new
    else:
        new = parameter(Stored(version, part.blocks), False, dtype).clone()
    return nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
