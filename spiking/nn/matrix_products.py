"""The matrix products inside a call of a torch function, for counting operations."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# A function that is linear in each of two operands, and those operands.
Product = tuple[Callable[[Tensor, Tensor], Tensor], Tensor, Tensor]

# By name, which covers a function, its method, and its in-place and sparse variants.
_MATMULS = {
    *("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot", "spmm", "sparse_mm"),
    *("addmm", "addmv", "addbmm", "baddbmm", "sparse_addmm"),
}
_CONTRACTIONS: dict[str, Any] = {
    "inner": torch.inner,
    "linear": functional.linear,
    "outer": torch.outer,
}
# torch's names for the tensor arguments of those functions, in positional order.
_OPERANDS = (
    "input",
    "mat",
    "mat1",
    "batch1",
    "other",
    "tensor",
    "mat2",
    "batch2",
    "vec",
    "vec2",
    "weight",
)


def matrix_products(function: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Product]:
    """The products in `function(*args, **kwargs)`. Most functions have none."""
    name = getattr(function, "__name__", "").strip("_")
    operands = [*args, *(kwargs[key] for key in _OPERANDS if key in kwargs)]
    if name in _MATMULS:
        left, right = [operand for operand in operands if isinstance(operand, Tensor)][-2:]
        yield torch.matmul, left, right
    elif name in _CONTRACTIONS:
        yield _CONTRACTIONS[name], operands[0], operands[1]
    elif name == "rmatmul":
        yield torch.matmul, args[1], args[0]
    elif name in ("tensordot", "linalg_vecdot"):
        options = {key: value for key, value in kwargs.items() if key in ("dim", "dims")}
        left, right = [*args, *(kwargs[key] for key in "xy" if key in kwargs)][:2]
        yield partial(function, **options), left, right
    elif name == "linalg_multi_dot":
        left, *others = args[0] if args else kwargs["tensors"]
        for right in others:
            yield torch.matmul, left, right
            left = left @ right
    elif name == "einsum":
        yield from _einsum(args[0], *(args[1] if isinstance(args[1], list | tuple) else args[1:]))
    elif name == "bilinear":
        left, right, weight = [
            *args,
            *(kwargs[k] for k in ("input1", "input2", "weight") if k in kwargs),
        ][:3]
        yield from _einsum("...i,oij,...j->...o", left, weight, right)
    elif name == "scaled_dot_product_attention":
        yield from _attention(*args, **kwargs)
    elif name == "multi_head_attention_forward":
        yield from _multi_head_attention(
            inspect.signature(function).bind(*args, **kwargs).arguments
        )


def _einsum(equation: str, left: Tensor, *others: Tensor) -> Iterator[Product]:
    """Contract the operands in pairs, from left to right."""
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        output = "." + "".join(axis for axis, count in Counter(inputs).items() if count == 1)
    term, *terms = inputs.split(",")
    for index, right in enumerate(others):
        needed = output + "".join(terms[index + 1 :])
        kept = "".join(axis for axis in dict.fromkeys(term + terms[index]) if axis in needed)
        contract = partial(torch.einsum, f"{term},{terms[index]}->{kept}".replace(".", "..."))
        yield contract, left, right
        left, term = contract(left, right), kept


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Iterator[Product]:
    if options.pop("enable_gqa", False):
        repeats = query.shape[-3] // key.shape[-3]
        key, value = key.repeat_interleave(repeats, -3), value.repeat_interleave(repeats, -3)
    # With the identity for its values, attention returns its weights, masks included.
    length = key.shape[-2]
    identity = torch.eye(length).to(value).expand(*value.shape[:-1], length)
    weights = functional.scaled_dot_product_attention(
        query, key, identity, attn_mask, 0.0, is_causal, **options
    )
    yield torch.matmul, query, key.mT
    yield torch.matmul, weights, value


def _multi_head_attention(arguments: dict[str, Any]) -> Iterator[Product]:
    """torch runs this function as one call, so its inner products are rebuilt here."""
    heads, bias = arguments["num_heads"], arguments["in_proj_bias"]
    packed = None if arguments.get("use_separate_proj_weight") else arguments["in_proj_weight"]
    projections = []
    for index, name in enumerate(("query", "key", "value")):
        weight = arguments[f"{name[0]}_proj_weight"] if packed is None else packed.chunk(3)[index]
        x = arguments[name]
        yield functional.linear, x, weight
        x = functional.linear(x, weight, None if bias is None else bias.chunk(3)[index])
        x = x if x.ndim == 3 else x[:, None]
        if (extra := arguments.get(f"bias_{name[0]}")) is not None:
            x = torch.cat([x, extra.expand(1, *x.shape[1:])])
        projections.append(x.unflatten(2, (heads, -1)).movedim(0, 2))
    query, key, value = projections
    options: dict[str, Any] = {
        "need_weights": True,
        "average_attn_weights": False,
        "training": False,
    }
    _, weights = functional.multi_head_attention_forward(**arguments | options)
    assert weights is not None
    weights = weights[..., : key.shape[2]]  # `add_zero_attn` appends a key and a value of zeros
    yield torch.matmul, query, key.mT
    yield torch.matmul, weights, value
    context = (weights @ value).transpose(1, 2).flatten(2)
    yield functional.linear, context, arguments["out_proj_weight"]
