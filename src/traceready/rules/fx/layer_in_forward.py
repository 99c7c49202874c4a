import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Edit, Fix, Hole, Replace, call_of, fix, tuple_of
from traceready.rules import SEQUENCES, Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.layers import FUNCTIONALS


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE | Cause.NEW_PARAMETER,
    remedy="build the layer in the constructor, or call its function in `torch.nn.functional`",
)
def layer_in_forward(call: ast.Call, facts: Facts) -> Hit | None:
    """A layer that `forward` builds is no part of the model, so a graph cannot refer to it."""
    if not syntax.last_name(call.func)[:1].isupper():
        return None
    layer = vocabulary.layer_name(facts.dotted(call.func))
    if not layer or layer in ("Parameter", "Buffer"):
        return None
    message = f"this `{layer}` is built on every call, and is no submodule"
    is_affine = layer in ("LayerNorm", "PReLU") or layer in vocabulary.SIZED_LAYERS
    has_weights = is_affine and not any("affine" in name for name in syntax.keywords(call))
    causes = None if has_weights else Cause.PROXY | Cause.UNSCRIPTABLE
    return Hit(call, message, _as_function(call, layer, facts), causes)


def _as_function(call: ast.Call, layer: str, facts: Facts) -> Fix | None:
    options, statement = _options(call, layer, facts), facts.parent(call)
    if options is None or not all(map(facts.uses.is_pure, [*call.args, *call.keywords])):
        return None
    target = syntax.only_target(statement)
    edits: list[Edit] = []
    layers: list[ast.expr] = [call]
    if isinstance(target, ast.Name) and isinstance(statement, ast.stmt):
        layers = [*facts.definitions.readers(target)]
        edits.append(Replace(statement, []))
        names = (part for part in ast.walk(call) if isinstance(part, ast.Name))
        if any(facts.value(name).kind is Kind.LIST for name in names):
            return None  # It may be changed before the layer is called.
        if facts.function.inner or not all(
            facts.definitions.assigned(read) is call
            and facts.definitions.unchanged(call, call, read)
            for read in layers
        ):
            return None
    for read in layers:
        if not (use := facts.function.call_of(read)) or use.keywords:
            return None
        function = Code(FUNCTIONALS[layer].name)
        if options and any(syntax.contains(given, one) for given in use.args for one in layers):
            return None
        new = call_of(function, use.args, options)
        edits.append(Replace(use, new) if options else Replace(read, function))
    return fix(*edits)


def _options(call: ast.Call, layer: str, facts: Facts) -> dict[str, Hole] | None:
    function = FUNCTIONALS.get(layer)
    if not function or syntax.unpacks(call) or len(call.args) > len(function.parameters):
        return None
    given = dict(zip(function.parameters, call.args, strict=False)) | syntax.keywords(call)
    if not given.keys() <= {*function.parameters}:
        return None
    options: dict[str, Hole] = {**given}
    if layer == "Flatten":
        options.setdefault("start_dim", 1)
    if function.name == "F.pad":
        padding = options.pop("padding", None)
        kind = facts.value(given["padding"]).kind if padding else Kind.UNKNOWN
        if not padding or kind not in (*SEQUENCES, Kind.INT):
            return None
        if facts.value(given["padding"]).presumed:
            return None
        sides = padding if kind in SEQUENCES else tuple_of([padding] * 2 * int(layer[-2]))
        options = {"pad": sides, **options}
    return options | {name: Code(value) for name, value in function.extra}
