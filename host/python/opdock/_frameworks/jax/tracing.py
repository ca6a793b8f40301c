"""Serves every call that has an argument of JAX, at once or as the primitive."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opdock import _native
from opdock._arguments import Normalised, packed, plain_attributes
from opdock._core.binding import Binding
from opdock._core.framework import (
    Array,
    dtype_name,
    framework_named,
    framework_of,
    leading_framework,
    to_numpy,
)
from opdock._core.naming import (
    Outline,
    as_declared,
    completed,
)
from opdock._core.pattern import Pattern
from opdock._descriptors import Descriptor, python_name
from opdock._errors import Error, FallbackWarning, issue_warnings
from opdock._frameworks.jax import arrays, patterns, primitive, sparse
from opdock._frameworks.jax.arrays import is_size, is_tracer, known
from opdock._frameworks.jax.definition import Definition, check_padding, define
from opdock._frameworks.jax.node import Node, Type
from opdock._graph import Graph
from opdock._native import UNSUPPORTED
from opdock._operator import Operator
from opdock._tensor import Tensor

_JAX = framework_named("jax")


def call(operator: Operator, inputs: list[Any], out: Any, keywords: dict[str, Any]) -> Any:
    attributes = dict(keywords)
    key, capacity = _options(operator, attributes)
    variables = {name: value for name, value in attributes.items() if _is_variable(value)}
    fixed = {name: value for name, value in attributes.items() if name not in variables}
    fixed = plain_attributes(operator.__qualname__, operator._descriptor, fixed)

    def bind(values: dict[str, Any]) -> Binding:
        return operator._binding(fixed | values)

    binding, examples = _examples(bind, operator._descriptor, variables)
    given = Normalised.of(
        binding, _with_patterns(binding, inputs), out, for_pullback=True, copies=True
    )
    is_traced = variables or any(map(is_tracer, _parts(given)))
    if not is_traced and key is None and capacity is None and _is_anothers(given):
        given = Normalised.of(binding, inputs, out, for_pullback=False)
        framework = given.framework
        outcome = framework.call(binding, given.patterns, given.values, given.out)
        issue_warnings(FallbackWarning)
        return given.results(outcome)
    if out is not None:
        raise Error(f"{binding.name}: a call in JAX returns new arrays, so it takes no out=")
    if any(is_tracer(given.values[i]) for i in binding.sparse_grads if i < len(given.values)):
        raise Error(f"{binding.name}: JAX has no sparse gradients; drop sparse_grad", UNSUPPORTED)
    given = _accepted(given)
    originals = [*zip(inputs, given.patterns, strict=True)]
    given = _without_padding(given, _known_graphs(given))
    device = arrays.device_of(next((x for x in given.values if isinstance(x, jax.Array)), None))
    padded = [i for i, each in enumerate(given.patterns) if patterns.count_of(each) is not None]
    check_padding(binding, _outlines(given), padded, device)
    definition = define(
        bind, examples, variables, _outlines(given), device, operator._local, binding
    )
    others = [_key(binding, key, definition.call.uses_key)] if definition.call.is_random else []
    others += [_variable(variables[python_name(name)]) for name in definition.call.variables]

    needs_data = capacity is None and not all(each.is_known for each in definition.results)
    has_state = operator._descriptor.stateful and operator._bound is not None
    parts = [*_parts(given), *others]
    if (needs_data or has_state) and all(known(each) is not None for each in parts):
        given = _without_padding(given, padded)
    elif has_state:
        raise _cannot_hold_state(binding)
    found, counts = _run(given, definition, others, capacity, has_state)
    return _results(given, originals, definition, found, counts)


def _cannot_hold_state(binding: Binding) -> Error:
    return Error(
        f"{binding.name}: has a state, but XLA merges, moves and drops calls; "
        "call it without bind(), or outside JAX's transformations",
        UNSUPPORTED,
    )


# ---- Arguments -----------------------------------------------------------------------------------


def _options(operator: Operator, attributes: dict[str, Any]) -> tuple[Any, int | None]:
    """Takes `key` and `capacity` out of the keywords, unless they are the operator's own."""
    descriptor, key, capacity = operator._descriptor, None, None
    if descriptor.flags & _native.OP_RANDOM and "key" not in descriptor.own_names():
        key = attributes.pop("key", None)
    if not descriptor.flags & _native.OP_TEXT_ATTRS and "capacity" not in descriptor.own_names():
        capacity = attributes.pop("capacity", None)
    if capacity is None or is_size(capacity):
        return key, capacity
    if not isinstance(capacity, numbers.Integral) or not 0 <= int(capacity) < 2**31:
        raise Error(
            f"{operator.__qualname__}: capacity must be a Python int from 0 to 2**31 - 1, "
            f"not {capacity!r}"
        )
    return key, int(capacity)


def _key(binding: Binding, key: Any, is_used: bool) -> Array:
    if key is None and not is_used:
        with jax.ensure_compile_time_eval():
            return jnp.zeros(2, jnp.uint32)
    if key is None:
        raise Error(f"{binding.name}: is random, so in JAX it needs key=jax.random.key(seed)")
    try:
        with jax.ensure_compile_time_eval():
            return jax.random.bits(key, (2,), jnp.uint32)
    except (TypeError, ValueError) as cause:
        raise Error(f"{binding.name}: key must be one key of jax.random: {cause}") from cause


def _is_variable(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(is_tracer(each) or is_size(each) for each in items)


def _examples(
    bind: Callable[[dict[str, Any]], Binding], descriptor: Descriptor, variables: dict[str, Any]
) -> tuple[Binding, dict[str, Any]]:
    """Finds values of the variables that the operator accepts beside its other attributes."""
    lists = {python_name(a.name) for a in descriptor.attributes if a.type == _native.ATTR_INT_LIST}

    def example(name: str, value: Any, number: int | None) -> Any:
        if isinstance(value, list | tuple):
            return [number or 1 if _is_variable(each) else each for each in value]
        return [number or 1] * value.size if name in lists and is_tracer(value) else number

    failures = []
    for number in (None, 0, -(2**30), 2**30) if variables else (None,):
        examples = completed(descriptor, {k: example(k, x, number) for k, x in variables.items()})
        try:
            return bind(examples), examples
        except Error as error:
            failures.append(error)
    raise failures[0]


def _variable(value: Any) -> Array:
    if isinstance(value, list | tuple):
        return jnp.stack([jnp.asarray(each) for each in value])
    return arrays.carrier((value,)) if is_size(value) else value


def _with_patterns(binding: Binding, inputs: list[Any]) -> list[Any]:
    """The host cannot read traced indices, so JAX's own operators sort them."""
    found = [*inputs]
    for i, (value, argument) in enumerate(zip(inputs, binding.inputs, strict=False)):
        if sparse.has_traced_indices(value):
            try:
                as_graph = bool(argument.flags & _native.ARG_GRAPH)
                pattern, values = sparse.traced(value, as_graph, f"{binding.name}: {argument.name}")
            except Error as error:
                raise binding.error_in(argument.name, error) from None
            found[i] = Graph._of(pattern, _JAX) if values is None else Tensor(pattern, values)
    return found


def _parts(given: Normalised) -> list[Array]:
    parts = [*given.values, *(each.indices.symbolic_part for each in given.patterns if each)]
    return [each for each in parts if each is not None]


def _is_anothers(given: Normalised) -> bool:
    """Whether a call only reads JAX's arrays, and its results or updates are another library's."""
    updated = [given.values[i] for i in given.binding.mutated if i < len(given.values)]
    leader = leading_framework(_parts(given))
    if leader.rank > _JAX.rank:
        return True
    return leading_framework([*updated, *given.out] or _parts(given)) is not _JAX


def _accepted(given: Normalised) -> Normalised:
    values = []
    for array, argument in zip(given.values, given.binding.inputs, strict=False):
        try:
            if (owner := framework_of(array)) is not _JAX and owner.is_tracked(array):
                raise Error("another framework's gradient cannot pass through JAX; detach it")
            is_read = array is not None and not argument.flags & _native.ARG_GRAPH
            values.append(arrays.accepted(array) if is_read else array)
        except Error as error:
            raise given.binding.error_in(argument.name, error) from None
    return given._replace(values=(*values,), framework=_JAX)


def _known_graphs(given: Normalised) -> list[int]:
    """These inputs are padded graphs whose number of edges is known."""
    return [
        i
        for i, (pattern, argument) in enumerate(
            zip(given.patterns, given.binding.inputs, strict=False)
        )
        if argument.flags & _native.ARG_GRAPH
        and pattern
        and patterns.count_of(pattern) is not None
        and not is_tracer(pattern.indices.symbolic_part)
    ]


def _without_padding(given: Normalised, padded: Sequence[int]) -> Normalised:
    found, values = [*given.patterns], [*given.values]
    for i, pattern in enumerate(given.patterns):
        if pattern and i in padded:
            found[i], array = Pattern.of(pattern.handle), values[i]
            with jax.ensure_compile_time_eval():
                values[i] = None if array is None else array[: pattern.handle.nnz]
    return given._replace(patterns=(*found,), values=(*values,))


def _outlines(given: Normalised) -> list[Outline]:
    outlines = []
    for pattern, array in zip(given.patterns, given.values, strict=True):
        dtype = "bool" if array is None else dtype_name(array)
        if pattern:
            word = pattern.stype + "_graph" * (array is None)
            outlines.append(Outline(word, pattern.shape, dtype, pattern.nnz))
        else:
            outlines.append(
                Outline("none") if array is None else Outline("dense", array.shape, dtype)
            )
    declared = zip(as_declared(given.binding, outlines), outlines, strict=True)
    return [each._replace(nnz=outline.nnz) for each, outline in declared]


def _flattened(given: Normalised, words: Sequence[str]) -> list[Array]:
    arguments: list[Array] = []
    for word, pattern, values in zip(words, given.patterns, given.values, strict=True):
        indices = patterns.arrays_of(pattern) if pattern else []
        if word.endswith("_graph") and len(indices) == 3:  # Each edge's number is its position.
            indices.insert(2, np.zeros(0, indices[1].dtype))
        arguments += indices if word == "none" or word.endswith("_graph") else [values, *indices]
    return arguments


# ---- Running -------------------------------------------------------------------------------------


def _run(
    given: Normalised,
    definition: Definition,
    others: list[Array],
    capacity: int | None,
    has_state: bool,
) -> tuple[list[Array], dict[int, Array]]:
    """Gives the results of the flat call, and the count of each output that is padded."""
    flat = definition.call
    arguments = [*_flattened(given, flat.inputs), *others]
    counts = {i: n for i, n in enumerate(map(patterns.count_of, given.patterns)) if n is not None}
    is_sized = all(each.is_known for each in definition.results)
    is_traced = any(map(is_tracer, arguments))
    if has_state and is_traced:
        raise _cannot_hold_state(flat.binding)
    is_spread = not is_traced and any(len(x.devices()) > 1 for x in arguments if _JAX.owns(x))
    needs_data = not is_sized and capacity is None
    if (
        not (counts or is_traced or is_spread or (capacity is not None and not is_sized))
        or has_state
    ):
        return _placed(_run_now(definition, arguments), arguments), {}
    if needs_data and not counts and all(known(each) is not None for each in arguments):
        # A derivative is being taken outside jit, so a first run can tell the sizes.
        found = _run_now(definition, [*map(known, arguments)])
        types = (Type(each.shape, dtype_name(each)) for each in found)
        node = Node(flat.name, (*types,), widened=definition.widened, lacking=definition.lacking)
    else:
        node = definition.node(_outlines(given), [*counts], capacity)
    results, end = primitive.bind(node, [*arguments, *counts.values()]), len(node.results)
    return results[:end], dict(zip(node.padded_outputs, results[end:], strict=True))


def _run_now(definition: Definition, arguments: list[Array]) -> list[Array]:
    """This compiles nothing, so an eager call is quick for every new shape and size."""
    flat, plain = definition.call, [*arguments]
    for at in map(flat.values_at, definition.widened):
        plain[at] = to_numpy(plain[at]).astype(np.int64)
    if flat.is_random:
        plain[flat.first_variable - 1] = to_numpy(plain[flat.first_variable - 1]).view(np.int64)
    if (device := arrays.device_of(next(filter(_JAX.owns, arguments), None))) != "cpu":
        for at in range(flat.first_variable - flat.is_random):
            if not _JAX.owns(plain[at]):
                plain[at] = _native.wrap(plain[at]).to_device(device)
    try:
        results = _held(definition, _native.flat_run(_Lender, flat.name, plain, None))
    except Error as error:
        if str(error).startswith(flat.binding.name):
            raise
        raise Error(f"{flat.binding.name}: {error}", error.code) from None
    issue_warnings(FallbackWarning)
    return results


def _held(definition: Definition, results: list[Any]) -> list[Array]:
    """Backward never follows an eager run, so the type of a saved output is enough."""
    flat = definition.call
    for i, span in enumerate(flat.output_spans):
        held = definition.held_as(i, results[span.start].shape)
        if i >= flat.binding.num_results:
            results[span.start] = jax.ShapeDtypeStruct(*held)
    return [_JAX.from_handle(x) if isinstance(x, _native.Handle) else x for x in results]


class _Lender:
    """The extension takes this for a framework whose arrays may also be handles."""

    native = None
    current_stream = _JAX.current_stream
    empty = _JAX.empty

    @staticmethod
    def from_handle(handle: _native.Handle) -> _native.Handle:
        return handle

    @staticmethod
    def wrap(array: Array) -> _native.Handle:
        return array if isinstance(array, _native.Handle) else _JAX.wrap(array)


def _placed(results: list[Array], arguments: list[Array]) -> list[Array]:
    """Results follow an argument that is committed to a device, as those of JAX's operators do."""
    homes = [x.devices() for x in arguments if _JAX.owns(x) and x.committed]
    home = next(iter(homes[0])) if homes else None
    return [jax.device_put(x, home) if home and _JAX.owns(x) else x for x in results]


def _results(
    given: Normalised,
    originals: list[tuple[Any, Pattern | None]],
    definition: Definition,
    found: list[Array],
    counts: dict[int, Array],
) -> Any:
    """`originals` has each input as the user gave it, and the pattern that it gave."""

    def like(i: int | None, pattern: Pattern | None, values: Array) -> Any:
        matrix, its_pattern = (None, None) if i is None else originals[i]
        if its_pattern and sparse.is_sparse(matrix):
            return sparse.with_data(matrix, its_pattern, values)
        return Tensor(pattern, values)

    flat, made = definition.call, []
    for i, result in enumerate(definition.results[: given.binding.num_results]):
        values, *indices = (found[at] for at in flat.output_spans[i])
        pattern = None if result.like is None else given.patterns[result.like]
        if indices:
            pattern = patterns.listed(result.stype, indices, count=counts.get(i))
        elif pattern and values.shape[1:] != pattern.values_shape()[1:]:  # Its rows differ.
            rows = patterns.arrays_of(pattern)[0], arrays.carrier(result.shape)
            pattern = patterns.listed("row_sparse", rows, count=counts.get(i))
        if pattern is None:
            given._check_edge_order([values])
        plain = (values, counts[i]) if i in counts else values
        made.append(like(result.like, pattern, values) if pattern else plain)
    for i, values in zip(flat.mutated, found[flat.num_results :], strict=True):
        is_wrapped = given.patterns[i] or isinstance(given.given[i], Tensor)
        made.append(like(i, given.patterns[i], values) if is_wrapped else values)
    return packed(made)
