"""Tensors that code builds from Python values, and what then happens to them."""

import ast
from enum import Enum, auto

from traceready.analysis import syntax, vocabulary
from traceready.analysis.facts import Facts
from traceready.analysis.values import NUMBERS, SEQUENCES, Kind, Traced

_BUILDERS = vocabulary.FACTORIES | vocabulary.FROM_DATA | {*vocabulary.LEGACY_TYPES}
_MOVES = vocabulary.words("to cuda type_as type")
_HOST = vocabulary.words("numpy item tolist cpu")
_CASTS = vocabulary.words("int float bool range round min max")
_ON_NUMBERS = ("math.", "numpy.", *(f"builtins.{name}" for name in _CASTS))
_SHAPE_ONLY = vocabulary.words("view_as expand_as reshape_as")


class Fate(Enum):
    """How one use of a built tensor ends."""

    MEETS = auto()  # In an operation with a tensor that follows the model's device.
    MOVED = auto()
    MEASURED = auto()
    OTHER = auto()


def is_builder(node: ast.AST, facts: Facts) -> bool:
    """Whether this calls a factory, or makes a tensor from Python data."""
    dotted = facts.dotted(node.func) if isinstance(node, ast.Call) else ""
    return dotted.removeprefix("torch.") in _BUILDERS and dotted.startswith("torch.")


def has_builder(facts: Facts) -> bool:
    """Whether the function may build a tensor at all, which is much cheaper to ask."""
    return not _BUILDERS.isdisjoint(facts.called_names)


def is_built(node: ast.AST, facts: Facts, depth: int = 0) -> bool:
    """Whether this tensor comes from builders alone, and so lies on the default device."""
    if isinstance(node, ast.ListComp):
        return is_built(node.elt, facts, depth + 1)
    if depth > 20 or not facts.value(node).is_tensor:
        return False
    if isinstance(node, ast.Name):
        values = [facts.function.assigned_value(b) for b in facts.definitions.reaching(node)]
        return bool(values) and all(v and is_built(v, facts, depth + 1) for v in values)
    if isinstance(node, ast.Call):
        if is_builder(node, facts):
            copies = any(facts.value(given).is_tensor for given in node.args)
            return not (syntax.keyword(node, "device") or copies or syntax.unpacks_keywords(node))
        if _is_move(node, facts):
            return False
        if _takes_only_shape(node, facts):
            return is_built(_operands(node, facts)[0], facts, depth + 1)
        if not facts.uses.operation(node):
            return False
    tensors = [part for part in _operands(node, facts) if _may_be_tensor(part, facts)]
    return bool(tensors) and all(is_built(part, facts, depth + 1) for part in tensors)


def _takes_only_shape(node: ast.AST, facts: Facts) -> bool:
    return facts.called_name(node) == "_traced_with" or bool(syntax.method_call(node, *_SHAPE_ONLY))


def _may_be_tensor(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    return (value.item() if value.kind in SEQUENCES else value).may_be_tensor


def _operands(node: ast.AST, facts: Facts) -> list[ast.expr]:
    """What an operation works on, with lists of operands spread out."""
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.UnaryOp():
            return [node.operand]
        case ast.AugAssign():
            return [node.target, node.value]
        case ast.Subscript() | ast.Attribute():
            return [node.value]
        case ast.Call():
            given = [*node.args, *(named.value for named in node.keywords)]
            if isinstance(node.func, ast.Attribute) and not facts.resolve(node.func):
                given.insert(0, node.func.value)
            return [p for g in given for p in (g.elts if isinstance(g, syntax.Display) else [g])]
    return []


def _is_move(call: ast.Call, facts: Facts) -> bool:
    if syntax.method_call(call, "to") and not syntax.keyword(call, "device"):
        first = call.args[0] if call.args else None
        only_type = not first or syntax.last_name(first) == "dtype" or facts.dotted(first)
        return not only_type
    return bool(syntax.method_call(call, *_MOVES))


def _operation_on(node: ast.AST, facts: Facts) -> ast.AST | None:
    """The operator or the torch call that has this node as an operand."""
    parent = facts.parent(node)
    if isinstance(parent, ast.BinOp | ast.Compare | ast.UnaryOp | ast.AugAssign):
        return parent
    if isinstance(parent, ast.Subscript):
        return parent if node is parent.value and isinstance(parent.ctx, ast.Load) else None
    if isinstance(parent, ast.Attribute):
        return facts.function.call_of(parent) or parent
    call = facts.uses.consumer(node)
    if call and facts.called_name(call) == "_traced_with":
        return call if node is call.args[0] else None
    return call if call and (facts.uses.operation(call) or _is_layer(call, facts)) else None


def _is_layer(call: ast.Call, facts: Facts) -> bool:
    return vocabulary.layer_name(facts.value(call.func).cls) in vocabulary.SIZED_LAYERS


def _partners(node: ast.AST, operation: ast.AST, facts: Facts) -> list[ast.expr]:
    if _takes_only_shape(operation, facts):
        return []
    others = (part for part in _operands(operation, facts) if part is not node)
    return [part for part in others if _may_be_tensor(part, facts) and not is_built(part, facts)]


def _fate(node: ast.AST, facts: Facts) -> Fate | None:
    """None where the use only makes another built tensor."""
    operation = _operation_on(node, facts)
    if facts.uses.is_metadata(node):
        return Fate.MEASURED
    if operation is None or syntax.method_call(operation, *_HOST):
        return Fate.OTHER
    if isinstance(operation, ast.Call) and _is_move(operation, facts):
        return Fate.MOVED if syntax.method_call(operation, *_MOVES) is node else Fate.OTHER
    is_layer = isinstance(operation, ast.Call) and _is_layer(operation, facts)
    if is_layer or _partners(node, operation, facts):
        return Fate.MEETS
    return Fate.OTHER if isinstance(operation, ast.AugAssign) else None


def fates(node: ast.AST, facts: Facts) -> dict[Fate, list[ast.AST]]:
    """How the uses of a built tensor, and of those computed from it alone, end."""

    def carrier(inner: ast.AST, _parent: ast.AST) -> ast.AST | None:
        return None if _fate(inner, facts) else _operation_on(inner, facts)

    found: dict[Fate, list[ast.AST]] = {}
    for end in facts.uses.ends(node, carrier):
        found.setdefault(_fate(end, facts) or Fate.OTHER, []).append(end)
    return found


def works_on_the_cpu(node: ast.AST, facts: Facts) -> bool:
    """Whether there are signs that this tensor is used where it was built, whatever the device."""

    def carrier(inner: ast.AST, _parent: ast.AST) -> ast.AST | None:
        operation = _operation_on(inner, facts)
        if operation is None or _fate(inner, facts) in (Fate.MOVED, Fate.MEASURED, Fate.OTHER):
            return None
        others = [p for p in _operands(operation, facts) if p is not inner]
        tensors = [p for p in others if _may_be_tensor(p, facts)]
        if tensors and all(is_built(p, facts) for p in tensors):
            mixed.append(operation)
        elif any(facts.value(p).traced for p in tensors):
            return None
        return operation

    mixed: list[ast.AST] = []
    ends = list(facts.uses.ends(node, carrier))
    calls = [call for end in ends if (call := facts.uses.consumer(end))]
    return (
        any(facts.dotted(call.func).startswith("numpy.") for call in calls)
        or facts.mentions("tensor_split(", "pack_padded_sequence(")  # These take CPU tensors.
        or any(syntax.last_name(facts.parent(end) or end) == "numpy" for end in ends)
        or (bool(mixed) and any(_fate(end, facts) is not Fate.MEETS for end in ends))
        or facts.mentions(".cpu(")
    )


def fx_constant(node: ast.expr, facts: Facts) -> bool:
    """Whether FX builds this tensor once, so that every call of the graph shares its memory."""
    while isinstance(node, ast.Call) and (owner := syntax.method_call(node, *_MOVES, "detach")):
        node = owner
    return is_built(node, facts) and not facts.value(node).traced


def borrows_memory(node: ast.AST, facts: Facts) -> bool:
    """Whether a built tensor may lie in the memory of an array that outlives it."""
    sources = [node, *filter(None, map(facts.definitions.assigned, ast.walk(node)))]
    for call in syntax.walk(*sources):
        if isinstance(call, ast.Call) and is_builder(call, facts) and len(call.args) == 1:
            can_share = facts.called_name(call) not in vocabulary.FACTORIES | {"tensor"}
            is_array = facts.value(call.args[0]).kind in (Kind.NUMPY, Kind.UNKNOWN, Kind.MIXED)
            makers = ("numpy.zeros", "numpy.ones", "numpy.array", "numpy.arange", "numpy.full")
            if can_share and is_array and not facts.calls(call.args[0], *makers):
                return True
    return False


def is_read_in_python(node: ast.AST, facts: Facts) -> bool:
    """Whether Python needs a value that is computed from this tensor, and from no traced one.

    Export knows the values of a constant, but not those of a buffer or of an operation.
    """

    def carrier(inner: ast.AST, _parent: ast.AST) -> ast.AST | None:
        operation = None if facts.uses.is_metadata(inner) else _operation_on(inner, facts)
        if operation is None or syntax.method_call(operation, "item", "tolist", "numpy"):
            return None
        is_count = facts.uses.consumer(inner) and facts.uses.must_be_int(inner, everywhere=True)
        others = (part for part in _operands(operation, facts) if part is not inner)
        return None if is_count or any(facts.value(p).traced for p in others) else operation

    for end in facts.uses.ends(node, carrier):
        use, call = facts.parent(end), facts.uses.consumer(end)
        if (
            facts.uses.is_condition(end)
            or isinstance(use, ast.Assert | ast.While | ast.Slice)
            or syntax.last_name(use or end) in ("item", "tolist", "numpy")
            or (call and facts.dotted(call.func).startswith(_ON_NUMBERS))
            or (call and facts.uses.is_size_argument(end))
            or (isinstance(use, ast.Subscript) and not facts.value(use.value).may_be_tensor)
        ):
            return True
    return False


def traced_input(at: ast.AST, facts: Facts, *, certain: bool = True) -> str | None:
    """The name of a tensor that follows the input and has a value where `at` stands.

    Unless it has to be `certain`, any Proxy will do.
    """
    function, definitions = facts.function, facts.definitions
    statement = function.statement(at)
    for parameter in function.parameters:
        values = [facts.bound(parameter)]
        later = function.index.bindings[parameter.arg][1:]
        values += (facts.bound(b) for b in later if syntax.position(b) < syntax.position(statement))
        if parameter in function.defaults or any(value.optional for value in values):
            continue
        if any(value.defies(Kind.TENSOR) for value in values):
            continue
        tests = map(facts.parent, function.index.reads.get(parameter.arg, ()))
        if any(map(syntax.is_none_test, tests)):
            continue
        if any(isinstance(getattr(binding, "ctx", None), ast.Del) for binding in later):
            continue
        if all(v.traced is Traced.INPUT and v.kind not in (*NUMBERS, *SEQUENCES) for v in values):
            if not certain or all(value.is_tensor and not value.presumed for value in values):
                return parameter.arg
    block = function.block(statement)
    for earlier in block[block.index(statement) :: -1]:
        names = [syntax.only_target(earlier)] if earlier is not statement else list(ast.walk(at))
        for name in names:
            if not isinstance(name, ast.Name) or not definitions.unchanged(name, earlier, at):
                continue
            source = name if earlier is statement else getattr(earlier, "value", name)
            value = facts.value(source)
            is_sure = value.is_tensor and not value.presumed and not value.optional
            if is_sure and value.traced is Traced.INPUT and not is_built(source, facts):
                return name.id
    return None
