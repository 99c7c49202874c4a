import ast

from traceready.analysis import placement
from traceready.analysis.names import Global
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_MEANT = "`{}` is on the device that was meant"


@rule(
    Cause.NAMED_GPU,
    names={"cuda", "to"},
    remedy="move the model and its inputs outside `forward`, and use `.to(x.device)` within",
)
def cuda_call(call: ast.Call, facts: Facts) -> Hit | None:
    """`.cuda()` in `forward` ties the graph to one device."""
    tensor = syntax.method_call(call, "cuda", "to")
    if not tensor or facts.resolve(call.func):
        return None
    if syntax.method_call(call, "to"):
        device = syntax.only_argument(call)
        if not device or not _may_be_gpu(device, facts):
            return None
        if (chosen := facts.definitions.assigned(device)) and not facts.value(chosen).traced:
            source = placement.traced_input(chosen, facts)
            edit = Replace(chosen, Code("x.device", x=source or ""))
            change = fix(edit, assuming=_MEANT.format(source)) if source else None
            return Hit(call, "this ties the graph to the device that it is captured on", change)
    return Hit(call, "this ties the graph to a GPU", _following(call, tensor, facts))


def _may_be_gpu(device: ast.expr, facts: Facts) -> bool:
    """Whether this spells a GPU, or is a variable that was given one, as a choice or not."""
    found = facts.resolve(device)
    spelling = found.value if isinstance(found, Global) else facts.definitions.assigned(device)
    texts = map(syntax.string, ast.walk(spelling or device))
    return any(text and text.startswith("cuda") for text in texts)


def _following(call: ast.Call, tensor: ast.expr, facts: Facts) -> Fix | None:
    is_built = placement.is_built(tensor, facts)
    choice = _choice(call, tensor, facts)
    test = choice.test if choice else None
    if choice and isinstance(test, ast.Attribute) and test.attr == "is_cuda":
        doubt = None if is_built else "the tensor may follow the other to any device"
        return fix(_moved(choice, tensor, test.value), assuming=doubt)
    source = placement.traced_input(call, facts)
    if not source or (not is_built and facts.value(tensor).traced):
        return None
    edit = _moved(choice or call, tensor, source)
    return fix(edit, assuming=_MEANT.format(source))


def _choice(call: ast.Call, tensor: ast.expr, facts: Facts) -> ast.If | ast.IfExp | None:
    """The `if` that does nothing but decide on this move."""
    parent = facts.parent(call)
    if isinstance(parent, ast.IfExp) and call is parent.body:
        return parent if syntax.same(parent.orelse, tensor) else None
    target, outer = syntax.only_target(parent), facts.parent(parent or call)
    if target and syntax.same(target, tensor) and isinstance(outer, ast.If):
        is_plain = outer.body == [parent] and not outer.orelse and not facts.is_elif(outer)
        return outer if is_plain else None
    return None


def _moved(old: ast.If | ast.expr, tensor: ast.expr, source: ast.expr | str) -> Replace:
    template = "x = x.to(source.device)" if isinstance(old, ast.If) else "x.to(source.device)"
    return Replace(old, Code(template, x=tensor, source=source))
