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
    return Hit(branch.test, message, _uncached(branch, name, facts))


def cached_name(branch: ast.If, facts: Facts) -> str | None:
    """The attribute that this branch tests, and then fills with a tensor made for the input."""
    own = facts.function.own_attribute
    for statement in branch.body:
        name, value = own(syntax.only_target(statement)), getattr(statement, "value", None)
        if name and value and facts.value(value).is_tensor:
            tested = (own(part) or syntax.string(part) for part in ast.walk(branch.test))
            if facts.value(value).traced is Traced.INPUT and name in tested:
                return name
    return None


def _uncached(branch: ast.If, name: str, facts: Facts) -> Fix | None:
    *steps, last = branch.body
    own, function = facts.function.own_attribute, facts.function
    if branch.orelse or facts.is_elif(branch) or own(syntax.only_target(last)) != name:
        return None
    if not all(isinstance(syntax.only_target(step), ast.Name) for step in steps):
        return None
    block = function.block(branch)
    later = block[block.index(branch) + 1 :]
    reads = [read for _, read in facts.attribute_reads(name) if read not in ast.walk(branch.test)]
    if not all(any(read in ast.walk(statement) for statement in later) for read in reads):
        return None
    local = facts.fresh_name(name.lstrip("_") or "cached")
    assert isinstance(last, ast.Assign | ast.AnnAssign) and last.value
    edits: list[Edit] = [Replace(branch, [*steps, Code("a = b", a=local, b=last.value)])]
    edits += (Replace(read, Code("a", a=local)) for read in reads)
    assumption = "the cache only saves time, and nothing else reads it"
    return fix(*edits, assuming=assumption, claims=[local])
