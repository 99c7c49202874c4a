"""Read the conditions of an exported program, and write those into it that it does not check."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from traceready.backends.export import private
from traceready.runtime import Call, Location
from traceready.runtime.backend import FrozenValues
from traceready.runtime.call import VALUE, Axis
from traceready.runtime.conditions import Reason, SizeCondition, size_text
from traceready.runtime.copying import copy_program
from traceready.runtime.locations import of_node
from traceready.runtime.nodes import guard_message


def tensor_inputs(program: ExportedProgram, example: Call) -> dict[str, fx.Node]:
    """The graph's node for each tensor and free int of a call. Empty if they do not correspond."""
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    given = [n for n, spec in zip(nodes, specs, strict=True) if spec.kind is InputKind.USER_INPUT]
    keywords = program.call_spec.in_spec.child(1).context or ()  # In the order of the capture.
    if set(keywords) == example.kwargs.keys():
        example = replace(example, kwargs={k: example.kwargs[k] for k in keywords})
    found: dict[str, fx.Node] = {}
    for kind, names in (torch.Tensor, example.tensors), (torch.SymInt, example.numbers):
        own = [node for node in given if isinstance(node.meta.get("val"), kind)]
        if len(own) == len(names):
            found |= zip((name for name in example.leaves if name in names), own, strict=True)
    return found


def conditions_of(program: ExportedProgram, example: Call) -> list[SizeCondition]:
    """All that export has assumed: in guards, in ranges, in checks, and of sizes below 2."""
    fakes = {name: node.meta["val"] for name, node in tensor_inputs(program, example).items()}
    numbers = {(name, VALUE): fakes.pop(name) for name in example.numbers if name in fakes}
    sizes = {(name, i): size for name, fake in fakes.items() for i, size in enumerate(fake.shape)}
    sizes |= numbers
    symbols, shapes = _symbols(sizes)
    found = list(_recorded(program, private.shape_env_of([*fakes.values(), *sizes.values()])))
    found += [
        (test, Reason.NUMBER if test.rhs.is_number else Reason.OPERATOR, None) for test in shapes
    ]
    dynamic = {private.expressions(size)[1] for size in sizes.values() if not isinstance(size, int)}
    found += [
        (sympy.Ge(symbol, 0, evaluate=False), Reason.OPERATOR, None)
        for symbol, axis in symbols.items()
        if axis in numbers
    ]
    for size, allowed in program.range_constraints.items():
        if allowed.lower > 2:
            found.append((size >= allowed.lower, Reason.OPERATOR, None))
        if allowed.upper.is_Integer:
            found.append((size <= allowed.upper, Reason.OPERATOR, None))
    known: dict[Any, SizeCondition] = {}
    for test, origin, place in found:
        if test.free_symbols and test.free_symbols <= symbols.keys():
            known.setdefault(test, SizeCondition(test, symbols, origin, place))
    assumed = [symbol >= 2 for symbol in symbols if symbol in dynamic]
    return [
        *known.values(),
        *(SizeCondition(t, symbols, Reason.ASSUMPTION, None, False) for t in assumed),
    ]


def _symbols(sizes: dict[Axis, Any]) -> tuple[dict[Any, Axis], list[Any]]:
    """A symbol for each axis, and an equation for each that is fixed or follows from others."""
    symbols: dict[Any, Axis] = {}
    equations = []
    for number, (axis, size) in enumerate(sizes.items()):
        made, known = (None, size) if isinstance(size, int) else private.expressions(size)
        is_own = isinstance(made, sympy.Symbol) and made not in symbols
        symbol = made if is_own else sympy.Symbol(f"axis{number}", integer=True)
        symbols[symbol] = axis
        if known != symbol:
            equations.append(sympy.Eq(symbol, known, evaluate=False))
    return symbols, equations


def _recorded(program: ExportedProgram, env: Any) -> Iterator[tuple[Any, Reason, Location | None]]:
    for test, place, is_direct in private.guards(env) if env else ():
        if test.is_Equality and test.rhs.is_number and (is_direct or test.lhs.is_Symbol):
            yield test, Reason.NUMBER, place
        else:
            yield test, Reason.TEST if is_direct else Reason.OPERATOR, place
    for node in program.graph.find_nodes(op="call_function", target=private.ASSERT_SIZES):
        if isinstance(test := getattr(node.args[0], "meta", {}).get("val"), torch.SymBool):
            place = of_node(node)
            yield private.expressions(test)[1], Reason.TEST if place else Reason.ASSUMPTION, place


def frozen_in(program: ExportedProgram, example: Call, call: Call) -> FrozenValues:
    """The user's lines at which export assumed something of a size that `call` contradicts."""
    sizes = call.sizes
    for one in conditions_of(program, example):
        if one.location and one.origin.is_in_model and not one.holds(sizes):
            text = "the outcome of a test is frozen; this input needs the other"
            if one.origin is Reason.NUMBER:
                needed = one.test.lhs.subs({s: sizes[axis] for s, axis in one.variables.items()})
                text = f"a value is frozen at {one.test.rhs}; this input needs {needed}"
            yield text, one.location


def guard_small_sizes(test: Any, outcome: bool, place: Location) -> None:
    """During an export, check a test without a guard that may go the other way at a size of 0 or 1.

    Export answers it from its assumption that a size is at least 2, yet its graph accepts less.
    """
    expression = private.expressions(test)[1]
    symbols = sorted(expression.free_symbols, key=str)
    small = itertools.islice(itertools.product(map(sympy.Integer, (1, 2)), repeat=len(symbols)), 64)
    turns = any(expression.xreplace(dict(zip(symbols, n, strict=True))) != outcome for n in small)
    # Sizes are positive to sympy, so nothing is left of `n > 0` but its outcome.
    if turns or not (symbols or place.code.startswith("assert")):
        holds = test if outcome else torch.sym_not(test)
        private.ASSERT_SIZES(holds, guard_message(f"a test is {outcome}", place))


def with_lower_bounds(
    program: ExportedProgram, example: Call, bounds: Sequence[SizeCondition]
) -> ExportedProgram:
    """A copy of `program` that checks these conditions, each of the form `size >= number`."""
    program = copy_program(program)
    graph, inputs = program.graph, tensor_inputs(program, example)
    first = next(node for node in graph.nodes if node.op != "placeholder")

    def add(function: Any, *args: Any) -> fx.Node:
        node: fx.Node = graph.call_function(function, args)
        values = (one.meta["val"] if isinstance(one, fx.Node) else one for one in args)
        node.meta["nn_module_stack"] = dict(list(first.meta.get("nn_module_stack", {}).items())[:1])
        node.meta["val"] = None if function is private.ASSERT_SIZES else function(*values)
        return node

    with graph.inserting_before(first):
        for bound in bounds:
            name, axis = bound.axes[0]
            size = inputs[name]
            size = size if axis == VALUE else add(torch.ops.aten.sym_size.int, size, axis)
            holds = add(operator.ge, size, int(bound.test.rhs))
            add(private.ASSERT_SIZES, holds, guard_message(bound.written(size_text)))
    program.graph_module.recompile()
    return program


def content_checks(program: ExportedProgram) -> Iterator[Location | None]:
    """The line of each check on the contents of a tensor."""
    for node in program.graph.nodes:
        place = of_node(node)
        # Export adds checks of its own on each size that comes from contents.
        is_users = place and any(word in place.code for word in ("check", "assert"))
        if node.target in private.ASSERT_CONTENTS or (
            node.target is private.ASSERT_SIZES and is_users
        ):
            yield place
