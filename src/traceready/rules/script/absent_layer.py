import ast

from traceready.analysis.classes import Store
from traceready.editing.edits import Code, Fix, Nest, Quoted, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import constants


@rule(
    Cause.UNSCRIPTABLE,
    remedy='test `hasattr(self, "layer")` or `self.layer is not None`, which TorchScript decides',
)
def absent_layer(branch: ast.If | ast.IfExp, facts: Facts) -> Hit | None:
    """TorchScript compiles both arms of a branch, also the one whose layer was never built."""
    cls = facts.cls
    if not cls or facts.value(branch.test).traced:
        return None
    arms = [branch.body, branch.orelse]
    if isinstance(branch, ast.If) and isinstance(syntax.only_statement(branch.orelse), ast.If):
        arms.pop()
    for arm in arms:
        read = next((r for r in _first_reads(arm, facts) if _may_be_absent(r, facts)), None)
        if read and not _is_decided(read, facts):
            message = f"TorchScript compiles this arm even where `self.{read.attr}` is absent"
            change = _constant_flag(branch, facts) or _guarded(arm, read, facts)
            return Hit(read, message, change)
    return None


def _first_reads(arm: ast.expr | list[ast.stmt], facts: Facts) -> list[ast.Attribute]:
    """The attributes that the arm reads whatever happens in it."""
    parts: list[ast.AST] = [arm] if isinstance(arm, ast.expr) else []
    for statement in arm if isinstance(arm, list) else ():
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
            parts.append(statement)
        elif isinstance(statement, ast.For):
            parts.append(statement.iter)
        elif any(isinstance(inner, syntax.Jump) for inner in ast.walk(statement)):
            break
    reads = []
    while parts:
        node = parts.pop(0)
        if isinstance(node, ast.Attribute) and facts.function.own_attribute(node):
            reads += [node] * isinstance(node.ctx, ast.Load)
        elif not isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda | syntax.Comprehension):
            parts += ast.iter_child_nodes(node)
    return reads


def _is_conditional(store: Store) -> bool:
    return any(isinstance(outer, ast.If) for outer in store.function.ancestors(store.node))


def _may_be_absent(read: ast.Attribute, facts: Facts) -> bool:
    stores = facts.stores(read)
    if not facts.cls or not stores or not all(store.in_constructor for store in stores):
        return False
    if facts.value(read).optional and facts.function.call_of(read):
        return True
    if not all(map(_is_conditional, stores)) or facts.classes.declares(facts.cls, read.attr):
        return False
    constructor = stores[0].function
    statements = {constructor.statement(s.node) for s in stores if s.function is constructor}
    return not _always_runs(constructor.node.body, statements)


def _always_runs(block: list[ast.stmt], statements: set[ast.stmt]) -> bool:
    return syntax.exits(block) or any(
        statement in statements
        or (
            isinstance(statement, ast.If)
            and _always_runs(statement.body, statements)
            and _always_runs(statement.orelse, statements)
        )
        for statement in block
    )


def _is_decided(read: ast.Attribute, facts: Facts) -> bool:
    """Whether some test around the read is one that TorchScript decides while it compiles."""
    assert facts.cls
    known = constants.declared(facts.cls, facts)
    for outer in facts.function.ancestors(read):
        for part in ast.walk(outer.test) if isinstance(outer, ast.If | ast.IfExp) else ():
            is_flag = facts.function.own_attribute(part) in known and _is_flag(part, facts)
            is_identity = isinstance(part, ast.Is | ast.IsNot)
            named = facts.function.own_attribute(part) == read.attr
            if is_flag or is_identity or named or facts.calls(part, "builtins.hasattr"):
                return True
    return False


def _is_flag(node: ast.AST, facts: Facts) -> bool:
    value = facts.value(node)
    return value.kind is Kind.BOOL and not value.optional and bool(facts.stores(node))


def _constant_flag(branch: ast.If | ast.IfExp, facts: Facts) -> Fix | None:
    test = branch.test
    flag = test.operand if isinstance(test, ast.UnaryOp) else test
    name, cls = facts.function.own_attribute(flag), facts.cls
    if not name or not cls or not _is_flag(flag, facts) or not facts.classes.is_constant(cls, name):
        return None
    edits = constants.declaring(cls, name, facts)
    return fix(*edits, claims=[f"{cls.key}.__constants__"]) if edits else None


def _guarded(arm: ast.expr | list[ast.stmt], read: ast.Attribute, facts: Facts) -> Fix | None:
    """A test that TorchScript decides, around the arm. The read raised without the layer too."""
    assert facts.cls
    by_name = (store.function for store in facts.classes.family_stores(facts.cls, ""))
    if not isinstance(arm, list) or any(map(facts.analysis.runs_in_forward, by_name)):
        return None  # The arm itself may build the layer.
    if read.attr.startswith("__"):
        return None  # Python keeps a private attribute under another name.
    name = Quoted(read.attr)
    if facts.value(read).optional:
        if not facts.function.call_of(read):
            return None
        error = Code("raise TypeError(text)", text=Quoted(f"{read.attr} is None"))
        return fix(Nest(arm, Code("layer is not None", layer=read), error))
    test = Code("hasattr(owner, name)", owner=read.value, name=name)
    return fix(Nest(arm, test, Code("raise AttributeError(name)", name=name)))
