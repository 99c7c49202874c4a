import ast
import struct

from traceready.analysis import placement
from traceready.editing.edits import Code, Fix, Hole, Replace, call_of, fix
from traceready.rules import NUMBERS, SEQUENCES, Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.buffers import MAX_HALF
from traceready.rules.shared.factories import layout_doubt
from traceready.rules.shared.hoisting import hoisted

_MAX_STACKED = 9
_FROM_DATA = ("torch.tensor", "torch.as_tensor", "torch.from_numpy")
_MESSAGE = "this tensor is captured as a constant without a name"


@rule(
    Cause.STAYS_ON_CPU,
    names={"tensor", "as_tensor", "new_tensor", "from_numpy"},
    remedy="build it once, as a non-persistent buffer of the module",
    always=True,
)
def tensor_constant(call: ast.Call, facts: Facts) -> Hit | None:
    """A tensor that `forward` builds from Python data is captured as a constant without a name."""
    owner = syntax.method_call(call, "new_tensor")
    if not call.args or not (owner or facts.calls(call, *_FROM_DATA)):
        return None
    data = call.args[0]
    value = facts.value(data)
    if value.kind is Kind.NUMPY and not value.traced and not owner:
        listed = getattr(data, "args", []) if facts.calls(data, "numpy.array") else []
        is_literal = bool(listed) and _is_literal(listed[0])
        can_move = (is_literal or _is_settled(data, facts)) and len(call.args) == 1
        return Hit(call, _MESSAGE, hoisted(call, facts, literal=False) if can_move else None)
    if value.traced or value.kind not in (*NUMBERS, *SEQUENCES, Kind.BOOL):
        return None
    if value.kind in SEQUENCES and (value.item().is_tensor or value.items == ()):
        return None
    fixes = []
    if len(call.args) == 1 and {*syntax.keywords(call)} <= {"dtype", "device"}:
        fixes.append(_scalar(call, facts) if not owner else None)
        if not owner and value.kind not in NUMBERS and _is_settled(data, facts):
            fixes.append(hoisted(call, facts, literal=_is_literal(data)))
        if facts.analysis.in_memory or value.kind in NUMBERS or _is_settled(data, facts):
            fixes.append(_constructed(call, owner, facts))
    best = min(filter(None, fixes), key=lambda one: bool(one.assumption), default=None)
    return Hit(call, _MESSAGE, best)


def _is_literal(data: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name | ast.Call) for part in ast.walk(data))


def _is_settled(data: ast.expr, facts: Facts) -> bool:
    """Whether the constructor could evaluate the data too."""
    local = syntax.names_in(data) & facts.function.index.bindings.keys()
    names = filter(None, map(facts.function.own_attribute, ast.walk(data)))
    return (
        local <= {facts.function.self_name}
        and facts.uses.is_pure(data)
        and all(facts.cls and facts.classes.is_constant(facts.cls, name) for name in names)
    )


def _scalar(call: ast.Call, facts: Facts) -> Fix | None:
    """The number itself, where torch computes the same with it as with a 0-dim tensor."""
    number, parent = syntax.number(call.args[0]), facts.parent(call)
    if number is None or call.keywords or not isinstance(parent, ast.BinOp):
        return None
    other = facts.value(parent.left if call is parent.right else parent.right)
    operators = (ast.Add, ast.Sub, ast.Mult, *([ast.Div] if call is parent.right else []))
    if isinstance(number, int):
        exact = 0 <= number <= 127
    else:
        exact = abs(number) < 1e4 and struct.unpack("e", struct.pack("e", number))[0] == number
    if exact and isinstance(parent.op, operators) and other.is_tensor and other.has_axis:
        return fix(Replace(call, call.args[0]))
    return None


def _constructed(call: ast.Call, owner: ast.expr | None, facts: Facts) -> Fix | None:
    """Calls of `full`, which a graph records as operations."""
    data, options = call.args[0], syntax.keywords(call)
    full = Code("x.new_full", x=owner) if owner else Code("torch.full")
    value, doubt = facts.value(data), layout_doubt(owner, facts) if owner else None
    if placement.is_read_in_python(call, facts):
        return None
    literals = filter(None, map(syntax.number, ast.walk(data)))
    if (owner or "dtype" in options) and any(abs(number) > MAX_HALF for number in literals):
        return None  # `full` raises where `tensor` overflows to infinity.
    if value.kind in NUMBERS:
        doubt = "the argument is always one number" if value.presumed else doubt
        return fix(Replace(call, call_of(full, [Code("()"), data], options)), assuming=doubt)
    if not isinstance(data, syntax.Display) or len(data.elts) > _MAX_STACKED:
        return None
    values = [facts.value(element) for element in data.elts]
    starred = any(isinstance(element, ast.Starred) for element in data.elts)
    if starred or any(v.kind not in NUMBERS or v.presumed for v in values):
        return None
    if len({ast.dump(element) for element in data.elts}) == 1 and facts.uses.is_pure(data):
        size = Code("(n,)", n=len(data.elts))
        return fix(Replace(call, call_of(full, [size, data.elts[0]], options)), assuming=doubt)
    if not facts.analysis.in_memory:
        return None  # Nobody would want to read the stack below.
    if not all(map(facts.uses.is_pure, [*options.values(), *([owner] if owner else [])])):
        return None
    items: list[Hole] = [*data.elts]
    if {v.kind for v in values} not in ({Kind.INT}, {Kind.FLOAT}):
        numbers = [syntax.number(element) for element in data.elts]
        if None in numbers:
            return None
        items = [float(number or 0) for number in numbers]
    name = facts.fresh_name("value")
    template = "torch.stack([one for name in [items]])"
    one = call_of(full, [Code("()"), name], options)
    return fix(Replace(call, Code(template, one=one, name=name, items=items)), assuming=doubt)
