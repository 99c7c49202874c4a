import ast

from traceready.analysis import vocabulary
from traceready.analysis.scopes import Class
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax


@rule(Cause.UNSCRIPTABLE, remedy="test `self.layer is not None`")
def module_truthiness(node: ast.Attribute, facts: Facts) -> Hit | None:
    """TorchScript cannot take a layer, or None, as a condition."""
    test: ast.expr = node
    parent = facts.parent(node)
    if isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not):
        test = parent
    elif not facts.uses.is_condition(node):
        return None
    if not facts.stores(node):
        return None
    value = facts.value(node)
    is_called = any(f.function.call_of(read) for f, read in facts.attribute_reads(node.attr))
    if value.kind not in (Kind.MODULE, Kind.NONE, Kind.UNKNOWN) or not is_called:
        return None
    new = Code("layer is not None" if test is node else "layer is None", layer=node)
    certain = all(_is_true_or_none(s.value, facts.of(s.function)) for s in facts.stores(node))
    doubt = None if certain else "it is never an empty container, False or 0"
    message = f"TorchScript cannot take `self.{node.attr}` as a condition"
    return Hit(test, message, fix(Replace(test, new), assuming=doubt))


def _is_true_or_none(node: ast.expr | None, facts: Facts, depth: int = 0) -> bool:
    """Whether the value is None, or a layer that has no length or cannot be empty."""
    if node is None or depth > 4:
        return False
    if isinstance(node, ast.IfExp):
        return all(_is_true_or_none(side, facts, depth + 1) for side in (node.body, node.orelse))
    if isinstance(node, ast.Name):
        given = any(isinstance(b, ast.arg) for b in facts.definitions.reaching(node))
        return not given and all(
            _is_true_or_none(source, owner, depth + 1) for owner, source in facts.sources(node)
        )
    if not isinstance(node, ast.Call):
        return syntax.is_none(node)
    cls = facts.value(node).cls
    if isinstance(cls, Class):
        sized = facts.classes.method(cls, "__len__") or facts.classes.method(cls, "__bool__")
        return not sized and facts.classes.foreign_bases(cls) == ["torch.nn.Module"]
    if vocabulary.layer_name(cls) in vocabulary.CONTAINERS:
        return len(node.args) > 1 and not syntax.unpacks(node)
    return cls is not None
