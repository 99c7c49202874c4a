import ast

from traceready.analysis import tensor_methods, vocabulary
from traceready.editing.edits import Code, Edit, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, Traced, rule, syntax
from traceready.rules.shared.branches import cached_name, stored_in
from traceready.rules.shared.tables import built_afresh

_CAUSES = Cause.SIZE_BRANCH | Cause.SIZE_AS_CONSTANT | Cause.UNSCRIPTABLE


@rule(
    _CAUSES | Cause.STATE,
    remedy="compute it on every call, or build the largest once and slice it",
)
def lazy_cache(branch: ast.If, facts: Facts) -> Hit | None:
    """A tensor that is cached on the module is captured at the size that it last had."""
    name = cached_name(branch, facts)
    if not name:
        return None
    message = f"a graph keeps the `self.{name}` that was cached for the example"
    if _keeps_an_input(branch, facts):  # Then it is no cache: leaving it out changes the results.
        return Hit(branch.test, message)
    return Hit(
        branch.test, message, _uncached(branch, facts) or built_afresh(branch, facts), _CAUSES
    )


def _keeps_an_input(branch: ast.If, facts: Facts) -> bool:
    """Whether the branch computes with the contents of an input, and not only with its sizes."""
    return any(
        _goes_into_a_layer(end, facts) or (facts.value(name).is_tensor and _is_operand(end, facts))
        for name in syntax.walk(*branch.body)
        if isinstance(name, ast.Name) and facts.value(name).may_be_tensor
        if facts.value(name).traced is Traced.INPUT
        if not any(syntax.contains(branch, b) for b in facts.definitions.reaching(name))
        for end in (name, *facts.uses.ends(name, facts.uses.carries_memory))
        if syntax.contains(branch, end)
    )


def _goes_into_a_layer(value: ast.AST, facts: Facts) -> bool:
    use = facts.parent(value)
    return isinstance(use, ast.Call) and bool(vocabulary.layer_name(facts.value(use.func).cls))


def _is_operand(tensor: ast.AST, facts: Facts) -> bool:
    use = facts.parent(tensor)
    is_operand = isinstance(use, ast.Attribute) or (
        isinstance(use, ast.Call) and facts.dotted(use.func).startswith("torch.")
    )
    name = facts.called_name(use) if use and is_operand else ""
    is_read = name in tensor_methods.GIVE_A_TENSOR and not name.startswith("new")
    return is_read or isinstance(use, ast.BinOp)


def _needs_older_rows(branch: ast.If, reads: list[ast.AST | None], facts: Facts) -> bool:
    """Whether a table that only grows is more than its first rows, built for this call."""
    tests = (node for node in ast.walk(branch.test) if isinstance(node, ast.Compare))
    if not any(isinstance(op, ast.Gt | ast.GtE | ast.Lt | ast.LtE) for t in tests for op in t.ops):
        return False
    if any(facts.calls(node, "torch.linspace") for node in syntax.walk(*branch.body)):
        return True
    uses = (facts.parent(read) for read in reads if read)
    picks = (syntax.indices(use) if isinstance(use, ast.Subscript) else [] for use in uses)
    return not all(any(isinstance(p, ast.Slice) and p.upper for p in parts) for parts in picks)


def _uncached(branch: ast.If, facts: Facts) -> Fix | None:
    """Each attribute becomes a local variable. One that only served the test is left out."""
    if branch.orelse or facts.is_elif(branch):
        return None
    block = facts.function.block(branch)
    later = set(syntax.walk(*block[block.index(branch) + 1 :]))
    steps: list[Code | ast.stmt] = []
    edits: list[Edit] = []
    names = []
    for step in branch.body:
        target, name = syntax.only_target(step), stored_in(step, facts)
        if isinstance(target, ast.Name):
            steps.append(step)
            continue
        if not target or not name:
            return None
        apart = {*ast.walk(branch.test), *ast.walk(target)}
        reads: list[ast.AST | None] = [r for _, r in facts.attribute_reads(name) if r not in apart]
        if isinstance(target, ast.Subscript):
            reads = [read and facts.parent(read) for read in reads]
        if not all(read and read in later and syntax.same(read, target) for read in reads):
            return None
        if _needs_older_rows(branch, reads, facts):
            return None
        if reads:
            names.append(local := facts.fresh_name(name.lstrip("_") or "cached"))
            steps.append(Code("a = b", a=local, b=getattr(step, "value", step)))
            edits += (Replace(r, Code("a", a=local)) for r in reads if isinstance(r, ast.expr))
    assumption = "the cache only saves time, and nothing else reads it"
    return fix(Replace(branch, steps), *edits, assuming=assumption, claims=names) if names else None
