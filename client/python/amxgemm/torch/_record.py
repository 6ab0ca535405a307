"""What share() notes beside a model's tensors, by which later callers are checked against it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch

from .._errors import ExistsError
from .._library import DType
from .._model import Model

RECORD = ".torch.json"  # no tensor's path starts with a dot

# Texts by key, for each of "options", "tensors" and "origin".
Record = dict[str, dict[str, str]]


class Options(NamedTuple):
    store_as: DType | None = None
    group_size: int = 0
    activation_bits: int | None = None

    def record(self) -> dict[str, str]:
        bits = {"activation_bits": str(self.activation_bits)} if self.activation_bits else {}
        return {"store_as": str(self.store_as), "group_size": str(self.group_size), **bits}


def encode(record: Record) -> str:
    """Always alike, since it counts towards the model's version."""
    return json.dumps(record, sort_keys=True)


def record_of(stored: Model) -> Record | None:
    """None for a model that was loaded from a checkpoint."""
    return json.loads(stored.metadata[RECORD]) if RECORD in stored.metadata else None


def sources_in(record: Record) -> dict[str, str]:
    """The entry for each path, tied ones included."""
    return {
        place: path
        for path, description in record["tensors"].items()
        for place in (path, *description.split(", tied to ")[1:])
    }


def dtypes_in(record: Record) -> dict[str, torch.dtype]:
    return {
        path: getattr(torch, re.findall(r" torch\.(\w+) ", description)[0])
        for path, description in record["tensors"].items()
    }


def main_dtype(record: Record) -> torch.dtype | None:
    """That of most of its weights."""
    shared = (path for path, text in record["tensors"].items() if text.startswith("shared"))
    return commonest(map(dtypes_in(record).__getitem__, shared))


def commonest(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    return next((dtype for dtype, _ in Counter(dtypes).most_common(1)), None)


def conflict(name: str, difference: str) -> ExistsError:
    return ExistsError(
        f"{name!r} holds another model: {difference}. Choose another name, pass replace=True, or"
        f" free this one with amxgemm.torch.unshare({name!r})"
    )


def check_same(name: str, held: Mapping[str, object], ours: Mapping[str, object]) -> None:
    for key in {**ours, **held}:
        there, here = held.get(key, "absent"), ours.get(key, "absent")
        if there != here:
            raise conflict(name, f"{key} is {there} there, and {here} here")
