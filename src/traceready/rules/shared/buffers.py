"""When a tensor can become a buffer without a difference that matters."""

import ast

from traceready.analysis import placement, vocabulary
from traceready.analysis.scopes import Class, Function, Module
from traceready.editing.edits import Code, Hole, Quoted
from traceready.rules import Facts, Kind, syntax

_TABLE_FUNCTIONS = vocabulary.words(
    "exp log log2 log10 pow sin cos tan sqrt rsqrt cumprod logspace from_numpy float double "
    "float32 float64 DoubleTensor inverse pinverse hann_window hamming_window polar complex"
)
_MIN_HALF, MAX_HALF = 2**-24, 65504
_EMPTIED = ("to_empty", "skip_init", '"meta"', "'meta'", "init_empty_weights")
_LOADERS = ("PreTrainedModel", "ModelMixin", "from transformers", "import transformers")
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
    if any(file.mentions(*_LOADERS) for file in files):
        return "the model is not loaded with `from_pretrained`, which leaves such a buffer empty"
    if any(file.mentions(*_EMPTIED) for file in files):
        return "the model is not built on the meta device, which leaves such a buffer empty"
    if any(file.mentions("buffers(") for file in files):
        return "the loops over `buffers()` may meet one more"
    if any(_casts_every_tensor(file, facts) for file in files):
        return "the tensor may be cast by `Module.type`, even if it holds integers"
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
    for end in facts.uses.ends(read):
        if _asks_for_precision(facts.function.statement(end)):
            return LOW_PRECISION
        if facts.function.module.mentions("channels_last") and _is_viewed(end, facts):
            return "the tensor can still be viewed after it has followed the model to channels_last"
    return None


def _is_viewed(read: ast.AST, facts: Facts) -> bool:
    statement = facts.function.statement(read)
    viewed = (syntax.method_call(part, "view", "view_as") for part in ast.walk(statement))
    return any(tensor and syntax.contains(tensor, read) for tensor in viewed)


LOW_PRECISION = "the tensor may follow the model into half precision"


def _asks_for_precision(statement: ast.stmt) -> bool:
    names = (part.attr for part in ast.walk(statement) if isinstance(part, ast.Attribute))
    return not {"float", "double", "float32", "float64"}.isdisjoint(names)


def exceeds_half(value: ast.expr) -> bool:
    """Whether a float is written here that float16 would make zero or infinite."""
    numbers = (syntax.number(part) for part in ast.walk(value))
    sizes = (abs(number) for number in numbers if isinstance(number, float) and number)
    return any(not _MIN_HALF <= size <= MAX_HALF for size in sizes)


def is_table(value: ast.expr, facts: Facts, seen: set[ast.AST] | None = None) -> bool:
    """Whether floats are computed here, or a precision is asked for, that a cast would spoil."""
    seen = set() if seen is None else seen
    parts = list(ast.walk(value))
    names = {syntax.last_name(part) for part in parts if isinstance(part, ast.Attribute)}
    operators = {type(part) for part in parts}
    is_range = not names.isdisjoint({"arange", "linspace"})
    if names & _TABLE_FUNCTIONS or ast.Pow in operators or (is_range and ast.Div in operators):
        return True
    if exceeds_half(value):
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
