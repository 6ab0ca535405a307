"""A parameter whose values are in the daemon.

It is a tensor subclass, so its layer and all code around that are unchanged. Products and lookups
go to the daemon. Any other operator is given the values, read for that one use; and since a change
to those would be lost, a view of them is read-only.
"""

import warnings
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import UnsupportedError
from . import _products
from ._ops import is_plain, is_unobserved, ops
from ._stored import Stored, stored_of

aten = torch.ops.aten
Handler = Callable[..., Any]

OPERATORS: dict[Any, Handler] = {}  # those that may not need the values; see _aten

_linear = torch._C._nn.linear
CPU = torch.device("cpu")
_NO_MEMORY = "a shared weight has no memory in this process; clone() reads its values"


class _Refused(UnsupportedError):
    """A change, to the weight with this handle if it is known."""

    def __init__(self, message: str, handle: Tensor | None = None) -> None:
        super().__init__(message)
        self.handle = handle


class _Unchanging(Tensor):
    """What a shared weight and the views of its values have in common."""

    is_for_saving = False  # see mark_for_saving

    def read(self) -> Tensor:
        """Its values, as a plain tensor."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By value, as a file must outlast the daemon."""
        values = self.read()
        if isinstance(self, nn.Parameter):
            values = nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling():
            return _call_eagerly(func, args, kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if func.namespace == "amxgemm":
                return func(
                    *(a.handle if isinstance(a, SharedWeight) else values_of(a) for a in args)
                )
            is_view = func.is_view and func is not aten.detach.default
            is_saving = is_view and getattr(args[0], "is_for_saving", False)
            handler = None if is_saving else OPERATORS.get(func)
            if handler and (out := handler(*args, **kwargs)) is not None:
                return out
            return _call_on_values(func, args, kwargs)


class ReadOnly(_Unchanging):
    """A view of a shared weight's values."""

    viewed: Tensor

    def __new__(cls, viewed: Tensor) -> "ReadOnly":
        self: ReadOnly = _wrapper(cls, viewed.shape, viewed.stride(), viewed.dtype)
        self.viewed = viewed
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ReadOnly({self.viewed})"

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.viewed.clone()

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["viewed"], None

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Tensor], *_: object) -> "ReadOnly":
        return ReadOnly(tensors["viewed"])

    def read(self) -> Tensor:
        return self.viewed


class Form(NamedTuple):
    """How a SharedWeight's last two dimensions lie in what is stored."""

    channels: int  # all that are stored
    is_stack: bool  # if not, any leading dimensions repeat the matrix
    is_transposed: bool  # k x n
    first: int = 0  # the channel at which it starts


class SharedWeight(_Unchanging):
    """A parameter of a shared model, or a transpose or a range of the channels of one."""

    handle: Tensor
    form: Form
    # Asking a subclass for its dtype or its shape is slow, so these are for the hot path.
    floating: torch.dtype
    is_whole_matrix: bool

    def __new__(
        cls,
        handle: Tensor,
        form: Form,
        dtype: torch.dtype,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> "SharedWeight":
        self: SharedWeight = _wrapper(cls, shape, strides, dtype)
        self.handle, self.form, self.floating = handle, form, dtype
        n = shape[-1 if form.is_transposed else -2]
        self.is_whole_matrix = len(shape) == 2 and isinstance(n, int) and n == form.channels
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"SharedWeight({list(self.shape)}, {self.dtype})"

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        rebuild, arguments = _by_reference(self)
        return rebuild(*arguments)

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        return ["handle"], (self.floating, *self.form)

    @staticmethod
    def __tensor_unflatten__(
        tensors: dict[str, Tensor], context: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> "SharedWeight":
        return SharedWeight(tensors["handle"], Form(*context[1:]), context[0], shape, strides)

    def read(self) -> Tensor:
        if not self.is_for_saving:
            return self._fetch()
        if "values_" not in vars(self):  # tied ones must have one address
            key, kept = (self.form, self.dtype), stored_of(self.handle).being_saved
            found = kept.get(key)
            self.values_: Tensor = kept.setdefault(key, self._fetch()) if found is None else found
        return self.values_

    def _fetch(self) -> Tensor:
        form, shape, strides = self.form, self.shape, self.stride()
        n, k = (shape[-1], shape[-2]) if form.is_transposed else shape[-2:]
        rows = torch.arange(form.first, form.first + n, device="cpu")
        if form.is_stack:
            rows = rows + torch.arange(shape[0], device="cpu")[:, None] * form.channels
        values: Tensor = ops.rows(self.handle, rows, k).to(self.dtype)
        values = values.mT if form.is_transposed else values
        if values.stride() != (strides := strides[-values.ndim :]):
            values = values.new_empty_strided(values.shape, strides).copy_(values)
        return values if values.ndim == len(shape) else values.expand(shape)


def parameter(stored: Stored, is_transposed: bool, dtype: torch.dtype) -> Tensor:
    matrix = (stored.k, stored.n) if is_transposed else (stored.n, stored.k)
    shape = (stored.experts, *matrix) if stored.experts else matrix
    form = Form(stored.n, bool(stored.experts), is_transposed)
    return _rebuild(stored, form, dtype, shape, None, True)


def mark_for_saving(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """A hook. Writers such as safetensors take a tensor's address, which only these ones have.

    Each keeps its values once it is asked for them. Any other's address could outlast its values.
    """
    for name in module._parameters:
        tensor = state.get(prefix + name)
        if isinstance(tensor, SharedWeight) and not isinstance(tensor, nn.Parameter):
            tensor.is_for_saving = True


def _wrapper(cls: Any, shape: Sequence[int], strides: Any, dtype: torch.dtype) -> Any:
    with torch.inference_mode(False):  # a view of a parameter needs a version counter
        return Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=CPU)


def _can_take_memory(taker: Tensor, giver: Tensor) -> bool:
    """`plain.data = weight` asks only this, and would then read memory that is not there."""
    if isinstance(giver, _Unchanging):
        return False
    with torch._C.DisableTorchFunction():
        return bool(aten._has_compatible_shallow_copy_type.default.decompose(taker, giver))


_library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
_library.impl("_has_compatible_shallow_copy_type", _can_take_memory, "PythonTLSSnapshot")


def _by_reference(weight: SharedWeight) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    layout = weight.dtype, tuple(weight.shape), weight.stride()
    is_parameter = isinstance(weight, nn.Parameter)
    return _rebuild, (stored_of(weight.handle), weight.form, *layout, is_parameter)


def _rebuild(
    stored: Stored, form: Form, dtype: torch.dtype, shape: Any, strides: Any, is_parameter: bool
) -> Tensor:
    with torch.inference_mode(False):
        weight = SharedWeight(stored.new_handle(), form, dtype, shape, strides)
        return nn.Parameter(weight, requires_grad=False) if is_parameter else weight


ForkingPickler.register(SharedWeight, _by_reference)


def values_of(value: Any) -> Any:
    return value.read() if isinstance(value, _Unchanging) else value


# ---- Above the dispatcher: the hot path, and what never becomes an operator ----


def direct(weight: Any, bias: Tensor | None, is_transposed: bool) -> Stored | None:
    """Where the weight is, if a product with all of it and this bias is a plain one."""
    if type(weight) is not SharedWeight or not weight.is_whole_matrix:
        return None
    stored = stored_of(weight.handle)
    is_simple = (
        weight.form.is_transposed is is_transposed
        and (bias is None or (is_plain(bias, weight.floating) and bias.shape == (stored.n,)))
        and not (torch.is_grad_enabled() and weight.requires_grad)
    )
    return stored if is_simple else None


def _call_eagerly(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_linear = func is _linear
    if (is_linear or func is torch.addmm) and len(args) == 3 and not kwargs and is_unobserved():
        x, weight, bias = args if is_linear else (*args[1:], args[0])  # as Conv1D has them
        if (stored := direct(weight, bias, not is_linear)) and is_plain(x, weight.floating):
            shape = x.shape
            if shape and shape[-1] == stored.k and (is_linear or len(shape) == 2):
                return _products.linear(stored, x, shape, bias)

    with torch._C.DisableTorchFunctionSubclass():
        if func in _METHODS and isinstance(args[0], _Unchanging):
            return _METHODS[func](*args, **kwargs)
        try:
            return func(*args, **kwargs)
        except _Refused as refusal:
            changed, message = refusal.handle, str(refusal)
        for leaf in tree_leaves((args, kwargs)):
            is_parameter = isinstance(leaf, SharedWeight) and isinstance(leaf, nn.Parameter)
            if is_parameter and leaf.handle is changed:
                _make_local(leaf, leaf.read())
                break
        else:
            raise UnsupportedError(message)
    return func(*args, **kwargs)


def _make_local(weight: _Unchanging, values: Tensor) -> None:
    """Turns the parameter into another in place, so that all who refer to it see that."""
    if not isinstance(weight, SharedWeight) or not isinstance(weight, nn.Parameter):
        raise UnsupportedError(_why_not("assigning to .data", weight))
    name, refusal = _name(weight), _why_not("this, while it is in use or compiled,", weight)
    with torch.inference_mode(False):
        replacement = nn.Parameter(values.detach(), weight.requires_grad)
    try:
        torch.utils.swap_tensors(weight, replacement)  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise UnsupportedError(refusal) from None
    if not isinstance(values, SharedWeight):
        warnings.warn(
            f"{name} is changed or used by address, so this process has its own copy",
            stacklevel=5,
        )


def _assign(weight: _Unchanging, values: Tensor) -> None:
    _make_local(weight, values.viewed.clone() if isinstance(values, ReadOnly) else values)


def _set_item(weight: _Unchanging, index: Any, values: Any) -> None:
    if not isinstance(weight, nn.Parameter):
        raise UnsupportedError(_why_not("assigning to elements", weight))
    _make_local(weight, weight.clone())
    weight[index] = values


def _name(tensor: Tensor) -> str:
    stored = isinstance(tensor, SharedWeight) and vars(tensor.handle).get("stored")
    return stored.names[0][0] if stored else "a shared weight"


def _why_not(change: object, tensor: Tensor) -> str:
    return (
        f"{change} would change {_name(tensor)}, which is in the daemon; give the layer a new"
        " parameter, or keep it local with share(..., exclude=[its path])"
    )


def _numpy(tensor: _Unchanging, **options: Any) -> Any:
    array = tensor.read().numpy(**options)
    array.flags.writeable = False
    return array


def _address(method: Handler) -> Handler:
    def call(tensor: _Unchanging, *args: Any, **kwargs: Any) -> Any:
        if isinstance(tensor, nn.Parameter):  # whoever has the address may write there
            _make_local(tensor, tensor.clone())
            return method(tensor, *args, **kwargs)
        if not tensor.is_for_saving:
            raise UnsupportedError(_NO_MEMORY)
        return method(tensor.read(), *args, **kwargs)

    return call


_METHODS: dict[Any, Handler] = {
    Tensor.data.__set__: _assign,  # type: ignore[attr-defined]
    Tensor.numpy: _numpy,
    Tensor.__array__: lambda tensor, dtype=None: np.asarray(_numpy(tensor), dtype),
    Tensor.tolist: lambda tensor: tensor.read().tolist(),
    Tensor.data_ptr: _address(Tensor.data_ptr),
    Tensor.__dlpack__: _address(Tensor.__dlpack__),
    Tensor.untyped_storage: lambda t: (t.read() if t.is_for_saving else t).untyped_storage(),
    Tensor.__setitem__: _set_item,
    Tensor.share_memory_: lambda tensor: tensor,
}


# ---- Below the dispatcher ----


def _call_on_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    leaves = tree_leaves((args, kwargs))
    # In inference mode, even such as `linear` and `reshape` come here whole.
    if func._can_decompose() and not any(getattr(leaf, "is_nested", False) for leaf in leaves):
        return func.decompose(*args, **kwargs)
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            for leaf in tree_leaves(
                args[index] if index < len(args) else kwargs.get(argument.name)
            ):
                if isinstance(leaf, _Unchanging):
                    raise _Refused(_why_not(func, leaf), getattr(leaf, "handle", None))
    plain_args, plain_kwargs = tree_map_only(_Unchanging, values_of, (args, kwargs))
    out = func(*plain_args, **plain_kwargs)
    if func.is_view and isinstance(args[0], _Unchanging):
        out = tree_map_only(Tensor, ReadOnly, out)
        for view in tree_leaves(out):
            view.is_for_saving = args[0].is_for_saving
    return out
