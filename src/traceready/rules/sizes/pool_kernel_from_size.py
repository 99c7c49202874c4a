import ast

from traceready.analysis import axes
from traceready.editing.edits import Code, Replace, fix
from traceready.rules import SEQUENCES, Cause, Facts, Hit, rule, syntax

_CAUSES = Cause.SIZE_AS_KERNEL | Cause.SIZE_AS_CONSTANT
_POOLS = {f"{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)}


@rule(
    _CAUSES | Cause.UNRECORDED,
    names={*_POOLS, "_avg_pool2d", "_avg_pool_square"},
    remedy="use an adaptive pool, or `mean` or `amax` over the axes",
)
def pool_kernel_from_size(call: ast.Call, facts: Facts) -> Hit | None:
    """A pooling kernel cannot be symbolic, so one that is taken from a size fixes that size."""
    name, kernel = facts.uses.operation(call), syntax.argument(call, 1, "kernel_size")
    is_helper = bool((callee := facts.callee(call)) and callee.is_helper)
    name = "avg_pool2d" if is_helper else name
    if name not in _POOLS or not kernel or not call.args:
        return None
    if axes.is_constant(kernel, facts):
        return None
    pooled, message = call.args[0], "this kernel fixes the input's size"
    plain = len(call.args) <= 3 and {*syntax.keywords(call)} <= {"kernel_size", "stride"}
    is_pair = facts.value(kernel).kind in SEQUENCES
    causes = _CAUSES if is_pair else _CAUSES | Cause.UNRECORDED
    causes = Cause.SIZE_AS_CONSTANT if is_helper else causes  # No helper serves torch.compile.
    if not plain or not _is_extent(kernel, facts):
        return Hit(call, message, None, causes)
    is_side = facts.value(kernel).is_int and facts.uses.is_pure(kernel)
    stride = syntax.argument(call, 2, "stride")
    tiles = not stride or (syntax.same(stride, kernel) and facts.uses.is_pure(stride))
    if name == "avg_pool2d" and (is_pair or is_side) and tiles and not is_helper:
        template = "_avg_pool2d(x, kernel)" if is_pair else "_avg_pool_square(x, kernel)"
        edit = Replace(call, Code(template, x=pooled, kernel=kernel))
        change = fix(edit, cures=causes & ~Cause.SIZE_AS_CONSTANT)
    else:
        new = Code(f"F.adaptive_{name}(x, 1)", x=pooled)
        assumption = "the kernel covers the whole map, and another order of summation is fine"
        change = fix(Replace(call, new), assuming=assumption)
    return Hit(call, message, change, causes)


def _is_extent(kernel: ast.expr, facts: Facts) -> bool:
    """Whether the kernel is made of unchanged sizes, and not of arithmetic on them."""
    if source := facts.definitions.assigned(kernel):
        return _is_extent(source, facts)
    if isinstance(kernel, syntax.Display):
        return all(_is_extent(part, facts) for part in kernel.elts)
    if isinstance(kernel, ast.Name):
        bindings = facts.definitions.reaching(kernel)
        return bool(bindings) and all(isinstance(facts.parent(b), ast.Tuple) for b in bindings)
    return isinstance(kernel, ast.Subscript) or bool(syntax.method_call(kernel, "size"))
