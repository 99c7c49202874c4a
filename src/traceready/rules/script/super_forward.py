import ast

from traceready.analysis import vocabulary
from traceready.analysis.scopes import Class, Function
from traceready.editing.edits import Code, Fix, Insert, Rename, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_CONVOLUTION = "self._conv_forward(x, self.weight, self.bias)"
_FORWARDS = {
    "Conv1d": _CONVOLUTION,
    "Conv2d": _CONVOLUTION,
    "Conv3d": _CONVOLUTION,
    "Linear": "F.linear(x, self.weight, self.bias)",
    "LayerNorm": "F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)",
    "GroupNorm": "F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)",
}


@rule(
    Cause.UNSCRIPTABLE,
    names={"forward"},
    remedy="move the base class's work into a method of another name, and call that",
)
def super_forward(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript does not know `super()`."""
    owner, cls = syntax.method_call(call, "forward"), facts.cls
    if not facts.calls(owner, "builtins.super") or not cls:
        return None
    relatives = [cls, *facts.classes.subclasses(cls)]
    is_linear = all(len(relative.node.bases) == 1 for relative in relatives)
    is_own = not owner.args or syntax.is_name(owner.args[0], cls.name)
    is_plain = is_linear and is_own and not syntax.unpacks(call)
    change = _direct(call, cls, facts) if is_plain else None
    return Hit(call, "TorchScript cannot compile `super()`", change)


def _direct(call: ast.Call, cls: Class, facts: Facts) -> Fix | None:
    self_name = facts.function.self_name or "self"
    if any(len(base.node.bases) > 1 for base in facts.classes.ancestry(cls)):
        return None
    stored = (node for _, node in facts.classes.outside_uses(cls, "forward"))
    if any(not isinstance(node.ctx, ast.Load) for node in stored):
        return None
    if any("forward" in base.variables for base in facts.classes.ancestry(cls)):
        return None
    if inherited := facts.classes.method(cls, "forward", inherited=True):
        return _split(call, inherited, facts) if inherited.module is cls.module else None
    template = _FORWARDS.get(vocabulary.layer_name(facts.classes.lineage(cls)[-1]))
    given = syntax.only_argument(call)
    if not template or not given:
        return None
    return fix(Replace(call, Code(template, self=self_name, x=given)))


def _split(call: ast.Call, forward: Function, facts: Facts) -> Fix | None:
    """Give the base's `forward` a second name, which no subclass overrides."""
    assert forward.cls
    name = f"_{forward.cls.name.lower().strip('_')}_forward"
    method = Code("self.NAME", self=facts.function.self_name or "self", NAME=name)
    redirected = Replace(call, call_of(method, call.args, syntax.keywords(call)))
    if name in forward.cls.methods:
        return fix(redirected) if f".{name}(" in facts.text(forward.node) else None
    given = forward.node.args
    if forward.decorators or forward.is_variadic or given.kwonlyargs or not forward.self_name:
        return None
    if facts.classes.declares(forward.cls, name) or facts.of(forward).mentions("# type: ("):
        return None
    if not all(isinstance(default, ast.Constant) for default in given.defaults):
        return None
    returns = f" -> {ast.unparse(forward.node.returns)}" if forward.node.returns else ""
    template = f"def forward({ast.unparse(given)}){returns}:\n    return owner_.NAME(given_)"
    passed = [parameter.arg for parameter in forward.parameters]
    entry = Code(template, owner_=forward.self_name, NAME=name, given_=passed)
    return fix(Insert(forward.node, [entry]), Rename(forward.node, name), redirected, claims=[name])
