"""A parameter whose values are in the daemon.

It is a tensor subclass, so its layer and all code around that are unchanged. Products and lookups
go to the daemon. Any other operator is given the values, read for that one use; and since a change
to those would be lost, a view of them is read-only.
"""

import warnings
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._guards import CompileContext, TracingContext
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import UnsupportedError
from . import _products
from ._ops import is_plain, is_unobserved, ops
from ._stored import Stored, stored_of

aten = torch.ops.aten
Handler = Callable[..., Any]

OPERATORS: dict[Any, Handler] = {}  # those that may not need the values; see _aten
METHODS: dict[Any, Handler] = {}  # those that never become operators; see _methods

_linear = torch._C._nn.linear
CPU = torch.device("cpu")
_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"
_OUR_ATTRIBUTES = {"handle", "form", "floating", "is_whole_matrix", "memory", "steps", "_is_param"}


class _Refused(UnsupportedError):
    """A change, to the weight with this handle if it is known."""

    def __init__(self, message: str, handle: Tensor | None = None) -> None:
        super().__init__(message)
        self.handle = handle


class _Memory:
    """Stands for the memory that a parameter and its views would have in common."""

    local: Tensor | None = None  # the parameter's values, once it has been changed in place


class Unchanging(Tensor):
    """What a shared weight and the views of its values have in common."""

    memory: _Memory
    steps: tuple[Callable[[Tensor], Tensor], ...] = ()  # that make this view of the parameter
    is_for_saving = False  # see mark_for_saving

    def read(self) -> Tensor:
        """Its values, as a plain tensor."""
        if (values := self.memory.local) is None:
            return self._read_stored()
        for step in self.steps:
            values = step(values)
        return values

    def _read_stored(self) -> Tensor:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By value, as a file must outlast the daemon."""
        values = self.read()
        if isinstance(self, nn.Parameter):
            values = nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling() and not _is_compiling_here():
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
                return func(*(_handle_of(a) for a in args))
            is_view = func.is_view and func is not aten.detach.default
            is_saving = is_view and getattr(args[0], "is_for_saving", False)
            handler = None if is_saving or any(map(_is_local, args)) else OPERATORS.get(func)
            if not handler or (out := handler(*args, **kwargs)) is None:
                out = _call_on_values(func, args, kwargs)
            # The parts of a composite, such as `to`, have linked what is no copy.
            if func.is_view and isinstance(args[0], Unchanging) and not func._can_decompose():
                _link_views(out, func, args, kwargs)
            return out


class ReadOnly(Unchanging):
    """A view of a shared weight's values."""

    viewed: Tensor

    def __new__(cls, viewed: Tensor) -> "ReadOnly":
        self: ReadOnly = _wrapper(cls, viewed.shape, viewed.stride(), viewed.dtype)
        self.viewed = viewed
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ReadOnly({self.read()})"

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.read().clone()

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["viewed"], None

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Tensor], *_: object) -> "ReadOnly":
        return ReadOnly(tensors["viewed"])

    def _read_stored(self) -> Tensor:
        return self.viewed


class Form(NamedTuple):
    """How a SharedWeight's last two dimensions lie in what is stored."""

    channels: int  # all that are stored
    is_stack: bool  # if not, any leading dimensions repeat the matrix
    is_transposed: bool  # k x n
    first: int = 0  # the channel at which it starts


class SharedWeight(Unchanging):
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

    def _stable_hash_for_caching(self) -> str:
        """All that a compiled graph can depend on. The handle is one of its inputs."""
        layout = self.shape, self.stride(), self.floating, self.form
        return repr((*layout, self.requires_grad, self.handle.shape))

    @staticmethod
    def __tensor_unflatten__(
        tensors: dict[str, Tensor], context: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> "SharedWeight":
        return SharedWeight(tensors["handle"], Form(*context[1:]), context[0], shape, strides)

    def _read_stored(self) -> Tensor:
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
        tensor: Any = Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=CPU)
    tensor.memory = _Memory()
    return tensor


def _can_take_memory(taker: Tensor, giver: Tensor) -> bool:
    """`taker.data = giver` asks only this. A shared weight has no memory to give or to replace."""
    if isinstance(taker, Unchanging) or isinstance(giver, Unchanging):
        return False
    with torch._C.DisableTorchFunction():
        return bool(aten._has_compatible_shallow_copy_type.default.decompose(taker, giver))


_library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
_library.impl("_has_compatible_shallow_copy_type", _can_take_memory, "PythonTLSSnapshot")


def _by_reference(weight: SharedWeight) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    layout = weight.dtype, tuple(weight.shape), weight.stride()
    is_parameter = isinstance(weight, nn.Parameter)
    if _is_local(weight):
        values = weight.read().clone()
        return (nn.Parameter, (values, False)) if is_parameter else (Tensor.detach, (values,))
    return _rebuild, (stored_of(weight.handle), weight.form, *layout, is_parameter)


def _rebuild(
    stored: Stored, form: Form, dtype: torch.dtype, shape: Any, strides: Any, is_parameter: bool
) -> Tensor:
    with torch.inference_mode(False):
        weight = SharedWeight(stored.new_handle(), form, dtype, shape, strides)
        return nn.Parameter(weight, requires_grad=False) if is_parameter else weight


ForkingPickler.register(SharedWeight, _by_reference)


def values_of(value: Any) -> Any:
    return value.read() if isinstance(value, Unchanging) else value


def _is_local(value: Any) -> bool:
    return isinstance(value, Unchanging) and value.memory.local is not None


def _is_compiling_here() -> bool:
    """In torch 2.13, `is_compiling` is true in all threads while any compiles."""
    return torch.compiler.is_compiling() and bool(
        CompileContext.try_get() or TracingContext.try_get() or torch._C._len_torch_dispatch_stack()
    )


# ---- Above the dispatcher: the hot path, and changes ----


def direct(weight: Any, bias: Tensor | None, is_transposed: bool) -> Stored | None:
    """Where the weight is, if a product with all of it and this bias is a plain one."""
    if type(weight) is not SharedWeight or not weight.is_whole_matrix:
        return None
    if weight.memory.local is not None:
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
        if func in METHODS and isinstance(args[0], Unchanging):
            return METHODS[func](*args, **kwargs)
        try:
            return func(*args, **kwargs)
        except _Refused as refusal:
            changed, message = refusal.handle, str(refusal)
        for leaf in tree_leaves((args, kwargs)):
            is_parameter = isinstance(leaf, SharedWeight) and isinstance(leaf, nn.Parameter)
            if is_parameter and leaf.handle is changed:
                make_local(leaf)
                break
        else:
            raise UnsupportedError(message)
    return func(*args, **kwargs)


def make_local(weight: Unchanging, values: Tensor | None = None) -> None:
    """Turns the parameter into another in place, so that all who refer to it see that.

    With no `values` it keeps its own, and its views follow it. Otherwise they keep the old ones.
    """
    if not isinstance(weight, SharedWeight) or not isinstance(weight, nn.Parameter):
        raise UnsupportedError(why_not("assigning to .data", weight))
    name, refusal = _name(weight), why_not("this, while it is in use or compiled,", weight)
    memory = weight.memory if values is None and not weight.steps else _Memory()
    with torch.inference_mode(False):
        values = weight.read() if values is None else values
        replacement: Any = nn.Parameter(values.detach(), weight.requires_grad)
    gradient, attributes = weight.grad, vars(weight)
    hooks = {kind: getattr(weight, kind) for kind in _HOOKS}
    try:
        torch.utils.swap_tensors(weight, replacement)  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise UnsupportedError(refusal) from None
    memory.local = values.detach()
    for key in attributes.keys() - _OUR_ATTRIBUTES:
        setattr(weight, key, attributes[key])
    if gradient is not None and gradient.shape == values.shape:
        weight.grad = gradient.to(values)
    for kind, registered in hooks.items():
        if registered is not None:
            setattr(weight, kind, registered)
    if not isinstance(values, SharedWeight):
        warnings.warn(
            f"{name} is changed or used by address, so this process has its own copy",
            stacklevel=5,
        )


def _name(tensor: Tensor) -> str:
    stored = isinstance(tensor, SharedWeight) and vars(tensor.handle).get("stored")
    return stored.names[0][0] if stored else "a shared weight"


def why_not(change: object, tensor: Tensor) -> str:
    return (
        f"{change} would change {_name(tensor)}, which is in the daemon; give the layer a new"
        " parameter, or keep it local with share(..., exclude=[its path])"
    )


# ---- Below the dispatcher ----


def _handle_of(value: Any) -> Any:
    return (
        value.handle
        if isinstance(value, SharedWeight) and not _is_local(value)
        else values_of(value)
    )


def _link_views(out: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """So that they can be taken again, of the local copy, if the parameter is changed in place."""
    base, rest = args[0], args[1:]
    is_whole = func in (aten.detach.default, aten.alias.default)
    for index, view in enumerate(out if isinstance(out, list | tuple) else [out]):
        if isinstance(view, Unchanging) and view is not base:

            def step(values: Tensor, index: int = index) -> Any:
                return tree_leaves(func(values, *rest, **kwargs))[index]

            view.memory, view.steps = base.memory, base.steps if is_whole else (*base.steps, step)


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
                if isinstance(leaf, Unchanging):
                    raise _Refused(why_not(func, leaf), getattr(leaf, "handle", None))
    plain_args, plain_kwargs = tree_map_only(Unchanging, values_of, (args, kwargs))
    out = func(*plain_args, **plain_kwargs)
    if func.is_view and isinstance(args[0], Unchanging):
        out = tree_map_only(Tensor, ReadOnly, out)
        for view in tree_leaves(out):
            view.is_for_saving = args[0].is_for_saving
    return out
