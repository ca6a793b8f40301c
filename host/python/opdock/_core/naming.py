"""Chooses the name under which a graph holds a call.

An attribute that changes from call to call is a variable of the name, so that one graph serves all
its values. That is right only if the value has no say in the form of the results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.flat import FlatCall, Output, name_of
from opdock._core.framework import Array, dtype_name
from opdock._descriptors import Descriptor, python_name
from opdock._errors import Error
from opdock._native import UNKNOWN, Handle

Step: TypeAlias = tuple[int, int, int, int]


class Outline(NamedTuple):
    """An input without its values. Its sizes may be UNKNOWN, or a compiler's symbols."""

    word: str  # as a name writes its storage
    shape: tuple[Any, ...] = ()
    dtype: str = "bool"
    nnz: Any = UNKNOWN

    @property
    def stype(self) -> str:
        return self.word.removesuffix("_graph")


def handles_of(outlines: Sequence[Outline], device: str) -> tuple[Handle | None, ...]:
    return tuple(
        None
        if each.word == "none"
        else _native.outline(each.stype, (*each.shape,), each.dtype, device, each.nnz)
        for each in outlines
    )


def outlines_of(call: FlatCall, arguments: Sequence[Array]) -> list[Outline]:
    outlines = []
    for i, word in enumerate(call.inputs):
        arrays = [arguments[at] for at in call.input_spans[i]]
        dtype = dtype_name(arrays[0]) if call.has_values(i) else "bool"
        if word in ("none", "dense"):
            outlines.append(Outline(word, (*arrays[0].shape,) if arrays else (), dtype))
        else:
            indices = arrays[2 if word in ("csr", "csc") else 1]
            outlines.append(Outline(word, (*arrays[-1].shape[1:],), dtype, indices.shape[0]))
    return outlines


def with_sizes(outlines: Sequence[Outline], size: Callable[[Any], int]) -> list[Outline]:
    return [each._replace(shape=(*map(size, each.shape),), nnz=size(each.nnz)) for each in outlines]


def widened(outlines: Sequence[Outline], chosen: Sequence[int]) -> list[Outline]:
    """The chosen inputs become int64."""
    return [x._replace(dtype="int64") if i in chosen else x for i, x in enumerate(outlines)]


def completed(descriptor: Descriptor, values: dict[str, Any]) -> dict[str, Any]:
    """Gives each variable its present value or, failing that, one that its declaration allows."""
    declared = {python_name(each.name): each for each in descriptor.attributes}
    examples = {}
    for name, value in values.items():
        attribute = declared.get(name)
        if value is None and attribute and attribute.type != _native.ATTR_INT_LIST:
            value = attribute.valid_value()
        is_scalar = attribute and attribute.type != _native.ATTR_INT_LIST
        while is_scalar and isinstance(value, list) and len(value) == 1:
            value = value[0]
        if value is None:
            raise Error(f"{descriptor.name}: {name}: a tracer needs a number here, not a tensor")
        examples[name] = value
    return examples


def as_declared(binding: Binding, outlines: Sequence[Outline]) -> list[Outline]:
    """A matrix that serves as a graph leaves its values behind."""
    if len(outlines) > len(binding.inputs):
        raise Error(f"{binding.name}: takes {len(binding.inputs)} inputs but got {len(outlines)}")
    return [
        Outline(f"{each.word}_graph", each.shape)
        if argument.flags & _native.ARG_GRAPH and each.word in ("csr", "csc")
        else each
        for each, argument in zip(outlines, binding.inputs, strict=False)
    ]


class Form(NamedTuple):
    """All that a graph assumes about a call."""

    binding: tuple[Any, ...]
    outputs: tuple[Output, ...]  # With a rule, only the rank of each shape counts.
    steps: tuple[Step, ...] | None

    @classmethod
    def of(cls, binding: Binding, inputs: tuple[Handle | None, ...]) -> Form:
        found, steps = _native.infer(binding, inputs), _native.size_steps(binding, inputs)
        likes = {a: b for step, a, b, _ in steps or () if step == _native.STEP_OUTPUT_PATTERN}
        outputs = tuple(
            Output(
                "like" if i in likes else each.stype,
                likes.get(i),
                each.dtype,
                each.shape if steps is None else (UNKNOWN,) * len(each.shape),
            )
            for i, each in enumerate(found)
        )
        hints = binding.hints & ~_native.HINT_IGNORES_KEY  # A call with variables gets a key.
        arguments = binding.inputs, binding.outputs, binding.terms, hints
        if steps is None:
            return cls(arguments, outputs, None)
        blind = [(*each[:2], 0, 0) if each[0] == _native.STEP_ATTR else each for each in steps]
        return cls(arguments, outputs, tuple(blind))


# A size is a number, or the input and the dimension that it equals.
Size: TypeAlias = int | tuple[int, int]


class Naming(NamedTuple):
    name: str
    outputs: tuple[Output, ...]
    # If the call writes in place, its caller makes the outputs, with these dtypes and shapes.
    targets: tuple[tuple[Any, tuple[Size, ...]], ...] | None


def deciding_attributes(
    bind: Callable[[dict[str, Any]], Binding],
    inputs: tuple[Handle | None, ...],
    examples: dict[str, Any],
) -> list[str]:
    """The attributes among these whose value can change the form of the results.

    A rule says which attributes choose its case. Hooks say nothing, so they are asked with other
    values. The name then records the form, and a value that they treat otherwise gives an error.
    """
    binding = bind(examples)
    form = Form.of(binding, inputs)
    names = [python_name(each.name) for each in binding.descriptor.attributes]
    choosing = {names[a] for step, a, _, _ in form.steps or () if step == _native.STEP_CHOSEN_BY}

    def forms(name: str) -> Iterator[Form]:
        for value in _other_values(examples[name]):
            try:
                yield Form.of(bind(examples | {name: value}), inputs)
            except Error:
                continue

    return [name for name in examples if name in choosing or any(f != form for f in forms(name))]


def _other_values(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [[*items] for items in zip(*map(_other_values, value), strict=True)]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [0.0, 0.5, 1.0, -1.0, *(value * factor for factor in (1e-3, 0.5, 2, 1e3))]
    return [-1, 0, 1, 2, 3, 1000, value - 1, value + 1, value // 2, 2 * value + 1]


def choose_name(
    binding: Binding,
    outlines: Sequence[Outline],
    device: str,
    *,
    variables: Sequence[str],
    is_loose: bool,
    is_recorded: bool,
    local: str | None,
) -> Naming:
    """`is_loose` says that a variable decides, so the sizes are left for the results to tell."""
    form = Form.of(binding, handles_of(outlines, device))
    outputs = []
    for output in form.outputs:
        shape = output.shape if form.steps is None and binding.infers_shape else None
        if is_loose:
            shape = (UNKNOWN,) * len(output.shape or ())
        outputs.append(output._replace(shape=shape) if variables else output.for_any_size())
    mutates = any(i < len(outlines) and outlines[i].word != "none" for i in binding.mutated)
    # Only a call that returns nothing can write in place, and such a call has no derivative.
    shapes = _plain_shapes(form, binding, outlines) if mutates and not is_recorded else None
    if is_loose and outputs:
        shapes = None
    words, copies = [each.word for each in outlines], mutates and shapes is None
    name = name_of(binding, words, outputs, variables=variables, copies=copies, local=local)
    dtypes = [each.dtype for each in form.outputs]
    return Naming(
        name, (*outputs,), None if shapes is None else (*zip(dtypes, shapes, strict=True),)
    )


def _plain_shapes(
    form: Form, binding: Binding, outlines: Sequence[Outline]
) -> list[tuple[Size, ...]] | None:
    """The outputs' shapes, if all are dense and take no arithmetic."""
    if any(output.stype != "dense" for output in form.outputs):
        return None
    ranks = [range(len(output.shape or ())) for output in form.outputs]
    found: dict[tuple[int, int], Size] = {}
    if form.steps is not None:
        for step, i, d, token in form.steps:
            if step == _native.STEP_OUTPUT:
                source, a, b, _ = form.steps[token]
                if source in (_native.STEP_NUMBER, _native.STEP_INPUT):
                    found[i, d] = a if source == _native.STEP_NUMBER else (a, b)
    elif binding.infers_shape:
        shapes = enumerate(output.shape or () for output in form.outputs)
        found = {(i, d): n for i, shape in shapes for d, n in enumerate(shape) if n != UNKNOWN}
    else:
        first = first_with_values(outlines)
        found = {(i, d): (first, d) for i, rank in enumerate(ranks) for d in rank}
    if len(found) < sum(map(len, ranks)):
        return None
    return [tuple(found[i, d] for d in rank) for i, rank in enumerate(ranks)]


def first_with_values(outlines: Sequence[Outline]) -> int:
    """Without a rule or an inferShape, each output has the shape of this input."""
    are_graphs = [each.word == "none" or each.word.endswith("_graph") for each in outlines]
    return [*are_graphs, False].index(False)
