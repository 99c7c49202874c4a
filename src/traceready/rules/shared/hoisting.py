"""Moves a constant from `forward` into a buffer."""

import ast

from traceready.analysis.scopes import Class
from traceready.editing.edits import Code, Edit, Fix, Insert, Quoted, Replace, call_of, fix
from traceready.rules import Facts, syntax
from traceready.rules.shared import buffers

_ROLES = {ast.Add: "offset", ast.Sub: "offset", ast.Mult: "scale", ast.Div: "divisor"}


def hoisted(call: ast.Call, facts: Facts, *, literal: bool) -> Fix | None:
    """Register a buffer: at the constructor's start for `literal` data, or else at its end."""
    cls, self_name, options = facts.cls, facts.function.self_name, syntax.keywords(call)
    if not cls or not self_name or not facts.classes.may_be_module(cls):
        return None
    fixed = {k: v for k, v in options.items() if k == "dtype" and facts.dotted(v)}
    name = facts.fresh_attribute(_name(call, facts))
    place = registering(cls, name, call_of(Code("torch.tensor"), call.args, fixed), literal, facts)
    if not place:
        return None
    use = Code("self.NAME", self=self_name, NAME=name)
    if moves := [options[key] for key in ("device", "dtype") if key in options.keys() - fixed]:
        use = Code("x.to(moves)", x=use, moves=moves)
    only_read = facts.uses.is_only_read(call)
    doubts = (
        buffers.class_doubt(cls, facts),
        buffers.use_doubt(call, facts),
        buffers.loses_too_much(call) and buffers.LOW_PRECISION,
        construction_doubt(cls, facts),
        not literal and "the values do not change after construction",
        not only_read and "the code that receives the tensor lets it follow the model",
        "dtype" in options.keys() - fixed and "the input is never in double precision",
    )
    return fix(
        place,
        Replace(call, use if only_read else Code("x.clone()", x=use)),
        assuming=next((doubt for doubt in doubts if isinstance(doubt, str)), None),
        claims=[name] if "__init__" in cls.methods else [name, f"{cls.key}.__init__"],
    )


def registering(cls: Class, name: str, value: Code, literal: bool, facts: Facts) -> Edit | None:
    if constructor := cls.methods.get("__init__"):
        start = buffers.base_constructor_call(constructor)
        if not start or constructor.self_name != facts.function.self_name:
            return None
        if not literal and constructor.index.of(ast.Return):
            return None
        beside = start if literal else constructor.node.body[-1]
        return Insert(beside, [buffers.registration(constructor, name, value)], after=True)
    if facts.classes.lineage(cls)[1:] != ["torch.nn.Module"] or cls.node.decorator_list:
        return None
    if any(len(sub.node.bases) > 1 for sub in facts.classes.subclasses(cls)):
        return None
    template = (
        "def __init__(self):\n"
        "    super().__init__()\n"
        "    self.register_buffer(name, value, persistent=False)\n"
    )
    first = next(iter(cls.methods.values())).node
    return Insert(first, [Code(template, name=Quoted(name), value=value)])


def construction_doubt(cls: Class, facts: Facts) -> str | None:
    for base in facts.classes.ancestry(cls)[1:]:
        calls = ("self(", f"self.{facts.function.name}(", "self.forward(")
        if (constructor := base.methods.get("__init__")) and facts.of(constructor).mentions(*calls):
            return f"the constructor of `{base.name}` does not run this code"
    for subclass in facts.classes.subclasses(cls):
        constructor = subclass.methods.get("__init__")
        start = constructor and buffers.base_constructor_call(constructor)
        text = subclass.module.source.of(start) if start else ""
        if constructor and not text.startswith(("super()", f"super({subclass.name},", cls.name)):
            return f"`{subclass.name}` runs the constructor of `{cls.name}`"
    return None


def _name(call: ast.Call, facts: Facts) -> str:
    """The name that the constant is given in the code, or else its role."""
    node: ast.AST = call
    while step := facts.uses.carries_memory(node, facts.parent(node) or node):
        node = step
    parent = facts.parent(node)
    if isinstance(target := syntax.only_target(parent), ast.Name):
        return target.id.lstrip("_") or "constant"
    if data := syntax.last_name(call.args[0]):
        return f"{data.lower().lstrip('_')}_tensor"
    if isinstance(parent, ast.keyword) and parent.arg:
        return parent.arg
    if isinstance(parent, ast.BinOp | ast.AugAssign):
        return _ROLES.get(type(parent.op), "coefficients")
    if isinstance(parent, ast.Call) and facts.uses.operation(parent).startswith("conv"):
        return "kernel"
    if isinstance(parent, ast.Subscript | ast.Tuple):
        return "indices"
    return "threshold" if isinstance(parent, ast.Compare) else "constant"
