import ast

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.values import Traced
from traceready.editing.edits import Code, Edit, Fix, Replace, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import EXPORT, FX, ONNX, SCRIPT, TRACE


@rule(
    "lazy-cache",
    on=ast.If,
    breaks={FX, SCRIPT, EXPORT, ONNX},
    silent={TRACE},
    remedy="compute it on every call, or build the largest once and slice it",
)
def lazy_cache(branch: ast.If, facts: Facts) -> Hit | None:
    """A tensor that is cached on the module is captured at the size that it last had."""
    name = cached_name(branch, facts)
    if not name:
        return None
    message = f"a graph keeps the `self.{name}` that was cached for the example"
    return Hit(branch.test, message, _uncached(branch, facts))


def cached_name(branch: ast.If, facts: Facts) -> str | None:
    """The attribute that this branch fills with a tensor made for the input.

    The branch tests that attribute, or another that it sets, such as the cached length.
    """
    stored = {name: s for s in branch.body if (name := _stored_in(s, facts))}
    own = facts.function.own_attribute
    tested = (own(part) or syntax.string(part) for part in ast.walk(branch.test))
    if not stored or stored.keys().isdisjoint(tested):
        return None
    values = {name: facts.value(getattr(s, "value", s)) for name, s in stored.items()}
    return next((n for n, v in values.items() if v.is_tensor and v.traced is Traced.INPUT), None)


def _stored_in(statement: ast.stmt, facts: Facts) -> str | None:
    """`name` in `self.name = ...` and in `self.name[key] = ...`, unless that edits a tensor."""
    target = syntax.only_target(statement)
    if isinstance(target, ast.Subscript) and not facts.value(target.value).is_tensor:
        target = target.value
    return facts.function.own_attribute(target)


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
        target, name = syntax.only_target(step), _stored_in(step, facts)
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
        if reads:
            names.append(local := facts.fresh_name(name.lstrip("_") or "cached"))
            steps.append(Code("a = b", a=local, b=getattr(step, "value", step)))
            edits += (Replace(r, Code("a", a=local)) for r in reads if isinstance(r, ast.expr))
    assumption = "the cache only saves time, and nothing else reads it"
    return fix(Replace(branch, steps), *edits, assuming=assumption, claims=names) if names else None
