"""The methods of a shared weight that never become operators, as they deal in its memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._errors import UnsupportedError
from ._weight import METHODS, Handler, ReadOnly, Unchanging, make_local, why_not

_NO_MEMORY = "a shared weight has no memory in this process; clone() reads its values"


def _assign(weight: Unchanging, values: Tensor) -> None:
    make_local(weight, values.read().clone() if isinstance(values, ReadOnly) else values)


def _set_item(weight: Unchanging, index: Any, values: Any) -> None:
    if not isinstance(weight, nn.Parameter):
        raise UnsupportedError(why_not("assigning to elements", weight))
    make_local(weight)
    weight[index] = values


def _numpy(tensor: Unchanging, **options: Any) -> Any:
    array = tensor.read().numpy(**options)
    array.flags.writeable = False
    return array


def _address(method: Handler) -> Handler:
    def call(tensor: Unchanging, *args: Any, **kwargs: Any) -> Any:
        if isinstance(tensor, nn.Parameter):  # whoever has the address may write there
            make_local(tensor)
            return method(tensor, *args, **kwargs)
        if not tensor.is_for_saving:
            raise UnsupportedError(_NO_MEMORY)
        return method(tensor.read(), *args, **kwargs)

    return call


METHODS |= {
    Tensor.data.__set__: _assign,  # type: ignore[attr-defined]
    torch._has_compatible_shallow_copy_type: lambda _, giver: not isinstance(giver, Unchanging),
    Tensor.numpy: _numpy,
    Tensor.__array__: lambda tensor, dtype=None: np.asarray(_numpy(tensor), dtype),
    Tensor.tolist: lambda tensor: tensor.read().tolist(),
    Tensor.data_ptr: _address(Tensor.data_ptr),
    Tensor.__dlpack__: _address(Tensor.__dlpack__),
    Tensor.untyped_storage: lambda t: (t.read() if t.is_for_saving else t).untyped_storage(),
    Tensor.__setitem__: _set_item,
    Tensor.share_memory_: lambda tensor: tensor,
}
