"""What share() notes beside a model's tensors, by which later callers are checked against it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from .._errors import ExistsError
from .._library import DType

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
