import ast
import builtins
import keyword

from traceready.editing.edits import Code, Edit, Fix, Hole, Insert, Nest, Replace, chain, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_CONTAINERS = ("torch.nn.ModuleList", "torch.nn.Sequential")
_MAY_SKIP = ast.If | ast.IfExp | ast.BoolOp | ast.For | ast.While | ast.Try | syntax.Comprehension


@rule(Cause.UNSCRIPTABLE, remedy="loop over the layers themselves, with `enumerate` or `zip`")
def module_list_index(loop: ast.For, facts: Facts) -> Hit | None:
    """TorchScript indexes a `ModuleList` only by a literal."""
    counter = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    if not isinstance(counter, ast.Name):
        return None
    reads = facts.definitions.readers(counter)
    indexed = [
        node
        for node in facts.function.index.of(ast.Subscript)
        if any(syntax.contains(node.slice, read) for read in reads)
        and facts.value(node.value).cls in _CONTAINERS
    ]
    if not indexed:
        return None
    indexed.sort(key=syntax.position)
    message = "TorchScript cannot index a list of layers by a variable"
    return Hit(indexed[0], message, _over_layers(loop, counter, indexed, facts))


def _over_layers(
    loop: ast.For, counter: ast.Name, indexed: list[ast.Subscript], facts: Facts
) -> Fix | None:
    if not _can_unroll(loop, counter, indexed, facts) or not isinstance(loop.iter, ast.Call):
        return None
    lists = {
        node.value.attr: node.value for node in indexed if isinstance(node.value, ast.Attribute)
    }
    names = {name: facts.fresh_name(_singular(name)) for name in lists}
    targets: list[Hole] = [*names.values()]
    sources: list[Hole] = [*lists.values()]
    own = facts.cast_of(loop.iter, "builtins.enumerate")
    bound = facts.cast_of(loop.iter, "builtins.range")
    if own and isinstance(loop.target, ast.Tuple) and facts.value(own).cls in _CONTAINERS:
        targets.insert(0, loop.target.elts[1])
        sources.insert(0, own)
        count: Hole = Code("len(layers)", layers=own)
    elif bound and counter is loop.target and _is_fixed(bound, loop, facts):
        count, own = bound, facts.cast_of(bound, "builtins.len")
        own = own if own and any(syntax.same(own, layers) for layers in lists.values()) else None
    else:
        return None
    if len({*names.values()}) < len(names):
        return None
    each = targets[0] if len(targets) == 1 else Code("(names,)", names=targets)
    source = sources[0] if len(sources) == 1 else Code("zip(lists)", lists=sources)
    edits: list[Edit] = [Replace(n, Code("a", a=names[syntax.last_name(n.value)])) for n in indexed]
    edits.append(Replace(loop.target, Code("i, each", i=counter, each=each)))
    edits.append(Replace(loop.iter, Code("enumerate(source)", source=source)))
    others = [layers for layers in lists.values() if not (own and syntax.same(own, layers))]
    if others:  # `zip` would hide a list that is too short.
        enough = [Code("n <= len(layers)", n=count, layers=layers) for layers in others]
        edits.append(Insert(loop, [Code("assert enough", enough=chain("and", enough))]))
    if not own:
        edits.append(Nest(loop.body, Code("i < n", i=counter, n=count)))
    return fix(*edits, claims=[f"{facts.function.key}.{name}" for name in names.values()])


def _can_unroll(
    loop: ast.For, counter: ast.Name, indexed: list[ast.Subscript], facts: Facts
) -> bool:
    inside = list(syntax.walk(*loop.body))
    if loop.orelse or any(isinstance(n, syntax.Jump) for n in inside):
        return False
    if any(not syntax.contains(loop, read) for read in facts.definitions.readers(counter)):
        return False
    if any(syntax.is_name(n, counter.id) and isinstance(n.ctx, ast.Store) for n in inside):
        return False
    if any(facts.value(n.value).optional or facts.may_be_unset(n.value) for n in indexed):
        return False
    own = facts.function.own_attribute
    always = {own(n.value) for n in indexed if not _is_conditional(n, loop, facts)}
    return all(
        syntax.is_name(node.slice, counter.id)
        and isinstance(node.ctx, ast.Load)
        and own(node.value) in always - {None}
        for node in indexed
    )


def _is_conditional(node: ast.AST, loop: ast.For, facts: Facts) -> bool:
    around = (outer for outer in facts.function.ancestors(node) if syntax.contains(loop, outer))
    return any(isinstance(outer, _MAY_SKIP) and outer is not loop for outer in around)


def _is_fixed(bound: ast.expr, loop: ast.For, facts: Facts) -> bool:
    stored = (n for n in syntax.walk(*loop.body) if isinstance(getattr(n, "ctx", 0), ast.Store))
    names = {syntax.last_name(part) for part in ast.walk(bound)} - {""}
    is_changed = any(syntax.last_name(node) in names for node in stored)
    return facts.uses.is_pure(bound) and not facts.value(bound).traced and not is_changed


def _singular(name: str) -> str:
    name = name.strip("_").removesuffix("_list")
    one = name.removesuffix("s")
    is_free = one.isidentifier() and not keyword.iskeyword(one) and not hasattr(builtins, one)
    return one if is_free and 2 < len(one) < len(name) else f"{name}_i"
