"""What takes the place of a weight, and of a linear layer."""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import nn

from .._client import Client
from .._errors import InvalidError, UnsupportedError
from .._library import DTYPES, OP
from .._ticket import run
from .._weight import Weight

_FLOATING = {
    torch.float32: DTYPES["f32"],
    torch.bfloat16: DTYPES["bf16"],
    torch.float16: DTYPES["f16"],
}


class PerThread(threading.local):
    """A client for each thread, since the daemon brings connections into step and not threads."""

    def __init__(self, client: Client) -> None:
        self.client = copy.copy(client)

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, (self.client,)


class SharedWeight(torch.Tensor):
    """A weight's shape and type, which models ask for, without its values.

    It can be the table of an embedding, so that nn.Embedding and its subclasses work unchanged.
    """

    path: str
    stored: Weight
    local: PerThread

    def __new__(
        cls, path: str, shape: Sequence[int], dtype: torch.dtype, stored: Weight, local: PerThread
    ) -> "SharedWeight":
        self: SharedWeight = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=torch.device("cpu")
        )
        self.path, self.stored, self.local = path, stored, local
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"SharedWeight({self.path}, {self.stored})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return SharedWeight, (self.path, self.shape, self.dtype, self.stored, self.local)

    def __deepcopy__(self, memo: object) -> "SharedWeight":
        return self

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.embedding:
            indexes, table = args
            rows = table.local.client.read_rows(table.stored, indexes.numpy())
            return torch.from_numpy(rows).to(table.dtype)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: object, types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        path = next(leaf.path for leaf in leaves if isinstance(leaf, cls))
        raise UnsupportedError(
            f"{func} needs the values of {path}, which are in the daemon; to keep them here, share"
            f" the model with exclude=[{path.removesuffix('.weight')!r}]"
        )


class SharedLinear(nn.Module):
    """An nn.Linear or a Conv1D becomes one of these in place, and so keeps its hooks and bias."""

    weight: SharedWeight

    def extra_repr(self) -> str:
        stored = self.weight.stored
        return f"in_features={stored.k}, out_features={stored.n}, stored={stored.dtype}"

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training:
            raise _inference_only(self, "training mode; call model.eval()")
        if torch._C._is_tracing():
            raise UnsupportedError(f"{self.weight.path} is shared, and a trace would leave it out")
        if not torch.is_grad_enabled():
            return self.multiply(input)
        trainable = torch.empty(0, requires_grad=True)  # as the weight was
        out: torch.Tensor = _NoBackward.apply(self, input, trainable)  # type: ignore[no-untyped-call]
        return out

    def multiply(self, input: torch.Tensor) -> torch.Tensor:
        # This runs hundreds of times for each token, so it fills in the op itself: dense rows need
        # little of what Client.matmul checks.
        weight = self.weight
        stored = weight.stored
        n, k = stored.n, stored.k
        shape, dtype = input.shape, _FLOATING.get(input.dtype)
        if not dtype or not input.is_cpu or not shape or shape[-1] != k:
            raise InvalidError(
                f"{weight.path} takes rows of {k} float32, bfloat16 or float16 values on the CPU,"
                f" and got {input.dtype} {list(shape)} on {input.device}"
            )

        bias = self._parameters["bias"]
        if bias is not None:
            if bias.shape != (n,) or not bias.is_cpu:
                raise InvalidError(f"the bias beside {weight.path} is not {n} values on the CPU")
            bias = bias.float().contiguous()  # type: ignore[assignment]
        a = input.contiguous()
        out = a.new_empty((*shape[:-1], n))
        m = a.numel() // k
        # fmt: off
        op = OP.pack(
            OP.size, 1.0, 0.0, stored.id, m, a.data_ptr(), k, out.data_ptr(), n,
            dtype, dtype, 0, 0, 0, 0 if bias is None else bias.data_ptr(), 0, 0, 0,
        )
        # fmt: on
        run(weight.local.client._connection_for(stored), op, m * n * k, (a, out, bias))
        return out


class _NoBackward(torch.autograd.Function):
    """Lets a model run without torch.no_grad(), and tells whoever asks for gradients why not."""

    @staticmethod
    def forward(ctx: Any, layer: SharedLinear, input: torch.Tensor, _: object) -> torch.Tensor:
        ctx.layer = layer
        return layer.multiply(input)

    @staticmethod
    def backward(ctx: Any, *_: object) -> NoReturn:
        raise _inference_only(ctx.layer, "gradients")


def _inference_only(layer: SharedLinear, missing: str) -> UnsupportedError:
    return UnsupportedError(
        f"{layer.weight.path} is shared for inference only, and has no {missing}"
    )


def refuse_state_dict(module: nn.Module, prefix: str, keep_vars: bool) -> NoReturn:
    """A hook, without which a checkpoint would silently lack the weights."""
    raise UnsupportedError(f"{prefix}weight is in the daemon; save the model before sharing it")
