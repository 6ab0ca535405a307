"""Makes a model of what share() stored before the daemon had models.

That was a weight NAME/PATH for each tensor, and two records in JSON. Tensors that stay local, and
the records, were their bytes as s8, padded with zeroes.
"""

import contextlib
import json
import math
import re

import numpy as np
import torch
from numpy.typing import NDArray

from .._client import Client
from .._errors import NotFoundError
from .._model import Model
from .._types import type_of
from ._record import RECORD, Record, conflict, encode
from ._tensor import from_bytes

_CLAIM = ".claim"  # written first: the "options", and the type and shape of the "tensors"
_SEAL = ".seal"  # written last: the "origin", and the tensors' "hashes"
_BATCH_ROWS = 4096  # rows come back as floats, at four times the size


def migrate(client: Client, name: str) -> Model:
    """Raises NotFoundError unless all of such a model is there."""
    seal, claim = _record(client, name, _SEAL), _record(client, name, _CLAIM)
    local = []
    # With `replace`, the model takes the weights' names over, and their IDs stay.
    with client.build_model(name, replace=True) as draft:
        for path, description in claim["tensors"].items():
            weight = client.lookup(f"{name}/{path}")
            if seal["hashes"][path] != f"hashed to {weight.content_hash.hex()}":
                raise conflict(name, f"{path} has been replaced since it was shared")
            place, dtype_name, dims = re.findall(r"(\w+) torch\.(\w+) (\[.*?\])", description)[0]
            dtype, shape = getattr(torch, dtype_name), json.loads(dims)
            if place == "local":
                data = _bytes(client, name, path)[: math.prod(shape) * dtype.itemsize]
                draft.add_tensor(path, from_bytes(data, shape, dtype))
                local.append(path)
            else:
                given = type_of(path, torch.empty(0, dtype=dtype, device="cpu"))
                draft.add_held(path, weight, given, place)
        draft.add_metadata(RECORD, encode(claim | {"origin": seal["origin"]}))
        model = draft.publish()
    _unregister(client, name, [_SEAL, *local, _CLAIM])
    return model


def drop_unmigrated(client: Client, name: str) -> bool:
    """Whole or not. Returns whether there was any."""
    try:
        paths = _record(client, name, _CLAIM)["tensors"]
    except NotFoundError:
        return False
    _unregister(client, name, [_SEAL, *paths, _CLAIM])
    return True


def _bytes(client: Client, name: str, path: str) -> NDArray[np.uint8]:
    weight = client.lookup(f"{name}/{path}")
    rows = np.empty((weight.n, weight.k), np.int8)
    for first in range(0, weight.n, _BATCH_ROWS):
        end = min(first + _BATCH_ROWS, weight.n)
        rows[first:end] = client.read_rows(weight, np.arange(first, end))
    return rows.reshape(-1).view(np.uint8)


def _record(client: Client, name: str, path: str) -> Record:
    record: Record = json.loads(_bytes(client, name, path).tobytes().rstrip(b"\0"))
    return record


def _unregister(client: Client, name: str, paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(NotFoundError):  # another worker has
            client.unregister(client.lookup(f"{name}/{path}"))
