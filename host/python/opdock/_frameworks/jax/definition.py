"""Decides the name of a call, and what is known of its results before it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.flat import FlatCall, flat_call
from opdock._core.naming import (
    Outline,
    choose_name,
    deciding_attributes,
    first_with_values,
    handles_of,
    widened,
    with_sizes,
)
from opdock._core.rules import NNZ, Algebra, follow_rule
from opdock._descriptors import python_name
from opdock._errors import Error
from opdock._frameworks.jax.arrays import as_bytes, held_as, hint, is_size, lacks
from opdock._frameworks.jax.node import Node, Type
from opdock._native import UNKNOWN, UNSUPPORTED


class _Unknown:
    def __init__(self, bound: Any = None) -> None:
        """A bound can be as large as the dense tensor, so it makes no capacity."""


_ALGEBRA = Algebra(
    jax.core.min_dim, jax.core.max_dim, lambda a, b: b if a == 1 else a, None, _Unknown
)


class Result(NamedTuple):
    """A size is None if it depends on the data."""

    stype: str
    like: int | None
    dtype: str
    shape: tuple[Any, ...]
    rows: Any  # the length of its values, or 1 for a scalar

    @property
    def is_known(self) -> bool:
        return all(size is not None for size in (*self.shape, self.rows))


class Definition(NamedTuple):
    call: FlatCall
    results: list[Result]
    widened: tuple[int, ...]

    @property
    def lacking(self) -> tuple[tuple[int, str], ...]:
        """The outputs whose dtypes JAX lacks, with those dtypes."""
        return tuple((i, each.dtype) for i, each in enumerate(self.results) if lacks(each.dtype))

    def node(self, inputs: Sequence[Outline], padded: Sequence[int], capacity: int | None) -> Node:
        """`padded` are the inputs that have padding."""
        types, padded_outputs = [], []
        for i, result in enumerate(self.results):
            stype, like, _, shape, rows = result
            if not result.is_known:
                rows = self._capacity(i, capacity)
            if (
                not result.is_known
                or like in padded
                or (padded and like is None and stype != "dense")
            ):
                padded_outputs.append(i)
            row = () if stype in ("csr", "csc") else shape[1:]
            types.append(self.held_as(i, (rows, *row) if shape else ()))
            if like is None and stype != "dense":
                lines = [] if stype == "row_sparse" else [shape[stype == "csc"] + 1]
                types += [Type((size,), held_as("int64")) for size in (*lines, rows)]
                types.append(Type((0, *shape), "bool"))
        for stype, shape, dtype, nnz in (inputs[i] for i in self.call.mutated):
            row = () if stype in ("csr", "csc") else shape[1:]
            types.append(Type(shape if stype == "dense" else (nnz, *row), dtype))
        paddings = (*padded,), (*padded_outputs,)
        return Node(self.call.name, (*types,), *paddings, self.widened, self.lacking)

    def held_as(self, i: int, shape: tuple[Any, ...]) -> Type:
        """Only the operator reads a saved output, so JAX can hold any such output as bytes."""
        dtype = self.results[i].dtype
        if i >= self.call.binding.num_results and lacks(dtype):
            return Type(*as_bytes(shape, dtype))
        try:
            return Type(shape, held_as(dtype))
        except Error as error:
            raise self.call.binding.error_in(self.call.binding.outputs[i].name, error) from None

    def _capacity(self, i: int, capacity: int | None) -> int:
        binding, result = self.call.binding, self.results[i]
        start = f"{binding.name}: the size of {binding.outputs[i].name} is known only when it runs"
        if any(size is None for size in result.shape[result.stype == "dense" :]):
            raise Error(
                f"{start}, and no capacity can hold that; call it outside jit and vmap, "
                "or with sizes that are not symbolic",
                UNSUPPORTED,
            )
        if capacity is None:
            what = "entries" if result.stype in ("csr", "csc") else "rows"
            raise Error(
                f"{start}; pass capacity= to {binding.name}, with the most {what} that it may have"
            )
        return capacity


def define(
    bind: Callable[[dict[str, Any]], Binding],
    examples: dict[str, Any],
    variables: dict[str, Any],
    inputs: list[Outline],
    device: str,
    local: str,
    binding: Binding,
) -> Definition:
    """`variables` has the tracers and symbolic sizes among the attributes."""
    outlines = with_sizes(inputs, hint)
    wide = _needing_int64(binding, outlines, device)
    outlines = widened(outlines, wide)
    handles = handles_of(outlines, device)
    words = [name for name, value in examples.items() if isinstance(value, str)]
    if examples and (deciding := words or deciding_attributes(bind, handles, examples)):
        raise _must_be_static(binding, deciding[0])
    naming = choose_name(
        binding,
        outlines,
        device,
        variables=[*variables],
        is_loose=False,
        is_recorded=True,
        local=local,
    )
    outputs, steps = _native.infer(binding, handles), _native.size_steps(binding, handles)
    sizes: dict[tuple[int, int], Any] = {}
    if steps is not None:
        names = [python_name(each.name) for each in binding.descriptor.attributes]
        attributes = {names.index(name): value for name, value in variables.items()}
        for step, a, _, _ in steps:
            if step == _native.STEP_ATTR and a in attributes and not is_size(attributes[a]):
                raise _must_be_static(binding, names[a])
        sizes = follow_rule(steps, inputs, attributes, _ALGEBRA)
    elif not binding.infers_shape:
        first = [*inputs, Outline("none")][first_with_values(inputs)]
        sizes = {(i, d): n for i in range(len(outputs)) for d, n in enumerate(first.shape)}

    def size(i: int, d: int) -> Any:
        found = sizes.get((i, d), UNKNOWN if d == NNZ else outputs[i].shape[d])
        return None if isinstance(found, _Unknown) or (not is_size(found) and found < 0) else found

    results = []
    for i, (output, word) in enumerate(zip(outputs, naming.outputs, strict=True)):
        shape = tuple(size(i, d) for d in range(len(output.shape)))
        rows = (*shape, 1)[0] if output.stype == "dense" else size(i, NNZ)
        rows = rows if word.like is None else inputs[word.like].nnz
        results.append(Result(output.stype, word.like, output.dtype, shape, rows))
    return Definition(flat_call(naming.name), results, wide)


def check_padding(
    binding: Binding, inputs: list[Outline], padded: Sequence[int], device: str
) -> None:
    """Refuses a call in which the size of a dense array follows the entries of a padded input."""
    outlines = with_sizes(inputs, hint)
    padded = [i for i in padded if outlines[i].nnz != UNKNOWN]

    def dense_shapes(change: Callable[[int], int]) -> list[tuple[int, ...]] | None:
        grown = [
            x._replace(nnz=change(x.nnz)) if i in padded else x for i, x in enumerate(outlines)
        ]
        try:
            outputs = _native.infer(binding, handles_of(grown, device))
        except Error:
            return None
        return [each.shape for each in outputs if each.stype == "dense"]

    if not padded or dense_shapes(lambda _: UNKNOWN) is None:  # Any other mistake is told later.
        return
    full = dense_shapes(lambda nnz: nnz)
    if full is None or full != dense_shapes(lambda nnz: nnz + 1):
        cause = (
            "it is padded, so the number of its entries is known only when the call runs, and no "
            "dense input or result can have a row for each; make this call outside jit, or prepare "
            "the matrix or graph there and pass it in"
        )
        raise binding.error_in(binding.inputs[padded[0]].name, Error(cause, UNSUPPORTED))


def _must_be_static(binding: Binding, name: str) -> Error:
    return Error(
        f"{binding.name}: {name} decides the form of the results, so it cannot be traced; "
        "make it a static argument"
    )


def _needing_int64(binding: Binding, outlines: list[Outline], device: str) -> tuple[int, ...]:
    """Without jax_enable_x64, int32 stands for int64 where an operator takes only that."""
    narrow = tuple(
        i for i, each in enumerate(outlines) if each.dtype == held_as("int64") == "int32"
    )
    for chosen in ((), narrow) if narrow else ():
        try:
            _native.infer(binding, handles_of(widened(outlines, chosen), device))
        except Error:
            continue
        return chosen
    return ()
