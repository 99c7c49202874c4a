import ast

from traceready.analysis import placement, vocabulary
from traceready.analysis.annotations import declared
from traceready.analysis.classes import Store
from traceready.analysis.scopes import Class, Function
from traceready.analysis.uses import through
from traceready.editing.edits import Fix, Replace, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, Kind, Where, rule, syntax
from traceready.rules.shared import buffers

_MAY_GIVE_ITSELF = vocabulary.words(
    "to type type_as cuda cpu contiguous float double half bfloat16 long int bool flatten ravel "
    "atleast_1d atleast_2d atleast_3d requires_grad_"
)


@rule(
    Cause.STAYS_ON_CPU,
    remedy="register it with `self.register_buffer(name, value, persistent=False)`",
    where=Where.CONSTRUCTOR,
    always=True,
)
def tensor_attribute(statement: ast.Assign | ast.AnnAssign, facts: Facts) -> Hit | None:
    """A plain tensor attribute stays on the CPU, and is captured as a constant without a name."""
    target = syntax.only_target(statement)
    name = facts.function.own_attribute(target)
    if not name or not facts.cls or not statement.value:
        return None
    if _is_a_layer_or_a_setting(name, statement.value, facts) or not _is_plain(
        statement.value, facts
    ):
        return None
    stores = facts.classes.family_stores(facts.cls, name)
    others = [store for store in stores if store.node is not target]
    if any(_is_registered(store, facts) for store in others):
        return None
    earlier = [s for s in others if _runs_before(s, statement, facts)]
    if any(s.value and _is_plain(s.value, facts.of(s.function)) for s in earlier):
        return None  # Only the first assignment is reported.
    message = f"`self.{name}` does not move with the model, and is captured without a name"
    change = None if earlier else _as_buffer(statement, facts.cls, name, others, facts)
    return Hit(statement, message, change)


def _is_a_layer_or_a_setting(name: str, value: ast.expr, facts: Facts) -> bool:
    """A cheap test that spares most attributes the inference of their values."""
    assert facts.cls
    if isinstance(value, ast.Call | ast.IfExp):
        return f"self.{name}(" in facts.text(facts.cls.node)
    if any(isinstance(part, ast.Call | ast.Attribute) for part in ast.walk(value)):
        return False
    bindings = facts.function.index.bindings
    found = (one for read in syntax.names_in(value) for one in bindings.get(read, [None]))
    return all(isinstance(b, ast.arg) and declared(b.annotation).kind in NUMBERS for b in found)


def _is_plain(node: ast.expr, facts: Facts, depth: int = 0) -> bool:
    """Whether this is a new tensor, and so cannot be a Parameter or somebody's buffer."""
    if depth > 20 or not _looks_new(node, facts, depth):
        return False
    value = facts.value(node)
    return value.is_tensor and not value.traced


def _looks_new(node: ast.expr, facts: Facts, depth: int) -> bool:
    if isinstance(node, ast.IfExp):
        sides = [side for side in (node.body, node.orelse) if not syntax.is_none(side)]
        return all(_is_plain(side, facts, depth + 1) for side in sides)
    if isinstance(node, ast.Name):
        sources = [facts.parent(binding) for binding in facts.definitions.reaching(node)]
        return bool(sources) and all(
            isinstance(source, ast.AugAssign)
            or (isinstance(source, ast.Assign) and _is_plain(source.value, facts, depth + 1))
            for source in sources
        )
    if isinstance(node, ast.Call):
        name = facts.called_name(node)
        if name[:1].isupper() and name != "Variable" and name not in vocabulary.LEGACY_TYPES:
            return False
        if _is_parameter(node.func, facts):
            return False
        if callee := facts.callee(node):
            results = (result.value for result in callee.index.of(ast.Return))
            return all(one and _is_plain(one, facts.of(callee), depth + 5) for one in results)
        same = syntax.method_call(node, *_MAY_GIVE_ITSELF)
        if facts.dotted(node.func) and name in _MAY_GIVE_ITSELF:
            same = node.args[0] if node.args else None
        if facts.calls(node, "torch.as_tensor") and node.args:
            return facts.value(node.args[0]).kind not in (Kind.TENSOR, Kind.UNKNOWN)
        return _is_plain(same, facts, depth + 1) if same else True
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Compare)


def _is_parameter(node: ast.expr, facts: Facts) -> bool:
    """Whether this names an argument, such as `norm_layer`, whose result is unknown."""
    return any(syntax.is_name(node, parameter.arg) for parameter in facts.function.parameters)


def _is_registered(store: Store, facts: Facts) -> bool:
    return isinstance(store.node, ast.Call) and facts.called_name(store.node) != "setattr"


def _runs_before(store: Store, statement: ast.stmt, facts: Facts) -> bool:
    """Whether the attribute may exist already, which makes `register_buffer` raise."""
    if store.function is not facts.function:
        inherited = facts.cls and store.function.cls in facts.classes.ancestry(facts.cls)
        return bool(inherited) and store.in_constructor
    is_earlier = syntax.position(store.node) < syntax.position(statement)
    return is_earlier and not facts.function.are_alternatives(store.node, statement)


def _as_buffer(
    statement: ast.Assign | ast.AnnAssign, cls: Class, name: str, others: list[Store], facts: Facts
) -> Fix | None:
    value, start = statement.value, buffers.base_constructor_call(facts.function)
    family = facts.classes.family(cls)
    is_declared = any(
        name in c.methods or getattr(c.variables.get(name), "value", 0) for c in family
    )
    if not value or not start or syntax.position(start) > syntax.position(statement):
        return None
    if is_declared or name in vocabulary.MODULE_ATTRIBUTES or name.startswith("__"):
        return None
    reads = facts.attribute_reads(name)
    asked = (syntax.last_name(f.parent(read) or read) for f, read in reads)
    if _needs_gradient(value, facts) or any(word.startswith("requires_grad") for word in asked):
        return None
    shares = _is_view(value, facts) or placement.borrows_memory(value, facts)
    shares = shares or any(_is_kept(read, f) for f, read in reads)
    is_spoilt = buffers.is_table(value, facts) and not _is_never_cast(value, reads, facts)
    doubts = (
        buffers.class_doubt(cls, facts),
        _assignment_doubt(statement, cls, name, others, facts),
        "it need not share memory with another attribute" if shares else None,
        buffers.LOW_PRECISION if is_spoilt else None,
        buffers.LOW_PRECISION if any(_accumulates(read, f) for f, read in reads) else None,
        *(buffers.use_doubt(read, f) for f, read in reads),
        *(
            buffers.use_doubt(read, facts.of(scope))
            for scope, read in facts.classes.outside_uses(cls, name)
            if isinstance(scope, Function)
        ),
    )
    new = buffers.registration(facts.function, name, value)
    return fix(Replace(statement, new), assuming=next(filter(None, doubts), None))


def _is_never_cast(value: ast.expr, reads: list[tuple[Facts, ast.Attribute]], facts: Facts) -> bool:
    """Whether a `linspace` only feeds layers that, in half precision, would refuse its floats."""

    def feeds_a_layer(end: ast.AST, user: Facts) -> bool:
        call = user.uses.consumer(end)
        layer = vocabulary.layer_name(user.value(call.func).cls) if call else ""
        return layer == "Linear" or layer.startswith("Conv")

    ends = [(end, f) for f, read in reads for end in f.uses.ends(read, through(ast.BinOp))]
    is_ramp = facts.calls(value, "torch.linspace") and not value.keywords
    return is_ramp and bool(ends) and all(feeds_a_layer(*one) for one in ends)


def _accumulates(read: ast.Attribute, facts: Facts) -> bool:
    """Whether the tensor is changed in place later. In bfloat16, a counter stops at 256."""
    return facts.function.name != "__init__" and facts.uses.is_ever_written(read)


def _is_view(value: ast.expr, facts: Facts) -> bool:
    own = (part for part in ast.walk(value) if facts.function.own_attribute(part))
    return any(value in facts.uses.ends(part, facts.uses.carries_memory) for part in own)


def _is_kept(read: ast.Attribute, facts: Facts) -> bool:
    ends = facts.uses.ends(read, facts.uses.carries_memory)
    names = (facts.function.own_attribute(syntax.only_target(facts.parent(end))) for end in ends)
    return any(name not in (None, read.attr) for name in names)


def _needs_gradient(value: ast.expr, facts: Facts) -> bool:
    sources = [value, *filter(None, map(facts.definitions.assigned, ast.walk(value)))]
    for part in syntax.walk(*sources):
        if isinstance(part, ast.keyword) and part.arg == "requires_grad":
            if getattr(part.value, "value", None) is not False:
                return True
        elif syntax.last_name(part) == "requires_grad_":
            return True
    return False


def _assignment_doubt(
    statement: ast.stmt, cls: Class, name: str, others: list[Store], facts: Facts
) -> str | None:
    outside = facts.classes.outside_uses(cls, name)
    stored = any(not isinstance(node.ctx, ast.Load) for _, node in outside)
    stored = stored or facts.classes.sets_any_attribute(cls)
    stored = stored or facts.classes.is_set_by_name(cls, name)
    stored = stored or name in facts.analysis.names.project.programs.assigned_attributes(
        cls.module.path
    )
    if stored or not all(_is_harmless(store, statement, facts) for store in others):
        return "whatever is assigned to it later is a tensor that may follow the model"
    if any(syntax.last_name(scope.parent(node) or node) == "numpy" for scope, node in outside):
        return "the tensor does not have to stay on the CPU"
    has_other_base = set(facts.classes.foreign_bases(cls)) != {"torch.nn.Module"}
    if has_other_base and name in vocabulary.LAYER_ATTRIBUTES:
        return "the base class has no attribute of this name"
    return None


def _is_harmless(store: Store, statement: ast.stmt, facts: Facts) -> bool:
    if store.function is not facts.function or not store.value:
        return False
    is_alternative = facts.function.are_alternatives(store.node, statement)
    return is_alternative or (
        _is_plain(store.value, facts) and not buffers.is_table(store.value, facts)
    )
