"""When a tensor can become a buffer without a difference that matters."""

import ast
import math

from traceready.analysis import placement, vocabulary
from traceready.analysis.programs import Sign
from traceready.analysis.scopes import Class, Function, Module
from traceready.editing.edits import Code, Hole, Quoted
from traceready.rules import Facts, Kind, Traced, syntax

_TABLE_FUNCTIONS = vocabulary.words(
    "exp log log2 log10 pow sin cos tan sqrt rsqrt cumprod logspace from_numpy float double "
    "float32 float64 DoubleTensor inverse pinverse hann_window hamming_window polar complex "
    "linspace cumsum"
)
_MIN_HALF, MAX_HALF = 2**-24, 65504
_BFLOAT16_DIGITS = 8
_AMPLIFIERS = vocabulary.words("cumprod cumsum prod exp pow sin cos log")
_HAZARDS = {
    Sign.PRETRAINED: (
        ("PreTrainedModel", "ModelMixin", "from transformers", "import transformers"),
        "the model is not loaded with `from_pretrained`, which leaves such a buffer empty",
    ),
    Sign.META_DEVICE: (
        ("to_empty", "skip_init", '"meta"', "'meta'", "init_empty_weights"),
        "the model is not built on the meta device, which leaves such a buffer empty",
    ),
    Sign.LOOP_OVER_BUFFERS: (("buffers(",), "the loops over `buffers()` may meet one more"),
    Sign.CAST_OF_A_MODEL: (
        (),
        "the tensor may be cast by `Module.type`, even if it holds integers",
    ),
}
"""For each sign in the project: the weaker signs that count in the class's own files, and what
a new buffer then assumes."""
_INTROSPECTION = ("__dict__", "__setattr__", "__getattr__", "vars(self", "_buffers", "def _apply")


def registration(function: Function, name: str, value: Hole) -> Code:
    """A call that registers a buffer outside `state_dict`, so that old checkpoints load."""
    template = "self.register_buffer(name, value, persistent=False)"
    return Code(template, self=function.self_name or "self", name=Quoted(name), value=value)


def base_constructor_call(constructor: Function) -> ast.stmt | None:
    """The statement after which the instance is a Module."""
    for statement in constructor.node.body:
        if isinstance(statement, ast.Expr) and syntax.method_call(statement.value, "__init__"):
            return statement
    return None


def class_doubt(cls: Class, facts: Facts) -> str | None:
    """What any new buffer of this class assumes."""
    family = facts.classes.family(cls)
    files = {relative.module for relative in family}
    if not facts.classes.is_module(cls):
        return "the class is an `nn.Module`"
    programs = facts.analysis.names.project.programs
    for sign, (words, assumption) in _HAZARDS.items():
        if any(file.mentions(*words) for file in files) or programs.showing(cls.module.path, sign):
            return assumption
    if any(_casts_every_tensor(file, facts) for file in files):
        return _HAZARDS[Sign.CAST_OF_A_MODEL][1]
    bodies = [relative.module.source.of(relative.node) for relative in family]
    if any(sign in body for body in bodies for sign in _INTROSPECTION):
        return "the class does not depend on where the attribute is kept"
    return None


def _casts_every_tensor(file: Module, facts: Facts) -> bool:
    """Whether the file calls `.type` on a model, or drops the result as it would for no tensor."""
    for scope in file.scopes_with("type", after="."):
        for call in scope.index.of(ast.Call):
            if call.args and (owner := syntax.method_call(call, "type")):
                is_module = facts.analysis.inference.value(owner, scope).kind is Kind.MODULE
                if is_module or isinstance(scope.parent(call), ast.Expr):
                    return True
    return False


def use_doubt(read: ast.AST, facts: Facts) -> str | None:
    """What one use of the tensor assumes, once it follows the model's device and type."""
    if placement.works_on_the_cpu(read, facts):
        return "the tensor does not have to stay on the CPU"
    if placement.is_read_in_python(read, facts):
        return "the model is not exported, since export cannot read the values of a buffer"
    if _is_amplified(read, facts):
        return LOW_PRECISION
    for end in facts.uses.ends(read):
        if _asks_for_precision(facts.function.statement(end)):
            return LOW_PRECISION
        if facts.function.module.mentions("channels_last") and _is_viewed(end, facts):
            return "the tensor can still be viewed after it has followed the model to channels_last"
    return None


def _is_amplified(read: ast.AST, facts: Facts) -> bool:
    """Whether the tensor, before it meets the input, goes into a function that magnifies errors."""

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if isinstance(parent, ast.BinOp | ast.UnaryOp):
            return None if facts.value(parent).traced is Traced.INPUT else parent
        return facts.uses.carries_memory(inner, parent)

    users = (
        facts.uses.consumer(end) or facts.parent(end) or end
        for end in facts.uses.ends(read, carrier)
    )
    return any(facts.called_name(user) in _AMPLIFIERS for user in users)


def _is_viewed(read: ast.AST, facts: Facts) -> bool:
    statement = facts.function.statement(read)
    viewed = (syntax.method_call(part, "view", "view_as") for part in ast.walk(statement))
    return any(tensor and syntax.contains(tensor, read) for tensor in viewed)


LOW_PRECISION = "the tensor may follow the model into half precision"


def _asks_for_precision(statement: ast.stmt) -> bool:
    names = (part.attr for part in ast.walk(statement) if isinstance(part, ast.Attribute))
    return not {"float", "double", "float32", "float64"}.isdisjoint(names)


def loses_too_much(value: ast.expr) -> bool:
    """Whether a cast makes a float that is written here 0, 1, infinite or another whole number."""
    parts = list(ast.walk(value))
    numbers = [number for number in map(syntax.number, parts) if isinstance(number, float)]
    for call in (part for part in parts if isinstance(part, ast.Call) and part.args):
        data = [number for number in map(syntax.number, ast.walk(call.args[0])) if number]
        name = syntax.last_name(call.func)
        is_float = name in ("Tensor", "FloatTensor") or (
            name == "tensor" and float in map(type, data)
        )
        if is_float and not isinstance(call.args[0], ast.Constant):
            numbers += map(float, data)
    for size in map(abs, filter(None, numbers)):
        if not _MIN_HALF <= size <= MAX_HALF:
            return True
        fraction, exponent = math.frexp(size)
        rounded = math.ldexp(round(fraction * 2**_BFLOAT16_DIGITS), exponent - _BFLOAT16_DIGITS)
        if rounded != size and (size.is_integer() or rounded == 1):
            return True
    return False


def is_table(value: ast.expr, facts: Facts, seen: set[ast.AST] | None = None) -> bool:
    """Whether floats are computed here, or a precision is asked for, that a cast would spoil."""
    seen = set() if seen is None else seen
    parts = list(ast.walk(value))
    names = {syntax.last_name(part) for part in parts if isinstance(part, ast.Attribute)}
    operators = {type(part) for part in parts}
    if names & _TABLE_FUNCTIONS or ast.Pow in operators:
        return True
    numbers = (part for part in parts if isinstance(part, ast.Constant | ast.Name | ast.Attribute))
    if "arange" in names and (
        ast.Div in operators or any(facts.value(n).kind is Kind.FLOAT for n in numbers)
    ):
        return True
    if loses_too_much(value):
        return True
    for part in parts:
        callee = facts.callee(part) if isinstance(part, ast.Call) else None
        if callee and callee.node not in seen:
            seen.add(callee.node)
            results = (r.value for r in callee.index.of(ast.Return) if r.value)
            if any(is_table(result, facts.of(callee), seen) for result in results):
                return True
        if isinstance(part, ast.Name) and part not in seen and part.id != facts.function.self_name:
            seen.add(part)
            if any(is_table(source, facts, seen) for source in _sources(part, facts)):
                return True
    return False


def _sources(name: ast.Name, facts: Facts) -> list[ast.expr]:
    """What is assigned to a local name, or to a part of it."""
    index = facts.function.index
    stored = [facts.parent(read) for read in index.reads.get(name.id, ())]
    targets = [*index.bindings.get(name.id, ()), *stored]
    written = [t for t in targets if t and isinstance(getattr(t, "ctx", None), ast.Store)]
    values = (getattr(facts.function.statement(target), "value", None) for target in written)
    return [value for value in values if value]
