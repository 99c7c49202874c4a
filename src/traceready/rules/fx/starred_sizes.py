import ast
from itertools import groupby

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Hole, Replace, call_of, chain, fix, tuple_of
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared.shapes import fit_in_shape, list_claim, takes_as_shape

_SIZED = vocabulary.SIZED_METHODS | vocabulary.SIZED_FACTORIES | {"permute"}
_MESSAGE = "`*` has to know how many sizes there are"


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE,
    remedy="pass the shape whole, and extend it with `+`, as in `x.shape[:-1] + (n,)`",
)
def starred_sizes(star: ast.Starred, facts: Facts) -> Hit | None:
    """`*shape` loops over a shape, whose length FX and TorchScript do not know."""
    holder = facts.parent(star)
    if not isinstance(star.ctx, ast.Load):
        return _unpacking(star, facts)
    parts = holder.args if isinstance(holder, ast.Call) else getattr(holder, "elts", [])
    stars = [part for part in parts if isinstance(part, ast.Starred)]
    values = [facts.value(part.value) for part in stars]
    kinds = {value.kind for value in values}
    if not stars or star is not stars[0] or not kinds & {Kind.SHAPE, Kind.LIST}:
        return None
    causes = None if any(value.is_proxy for value in values) else Cause.UNSCRIPTABLE
    alike = kinds == {Kind.LIST} or kinds <= {Kind.SHAPE, Kind.TUPLE}
    alike = alike and (len(parts) == 1 or not any(value.presumed for value in values))
    alike = alike and fit_in_shape([part for part in parts if part not in stars], facts)
    if isinstance(holder, ast.Call):
        if facts.uses.operation(holder) not in _SIZED:
            return None
        if not alike or syntax.unpacks_keywords(holder):
            return Hit(holder, _MESSAGE, None, causes)
        new = call_of(holder.func, [_joined(parts, Kind.LIST in kinds)], syntax.keywords(holder))
        claims = list_claim(facts) if Kind.LIST in kinds and len(parts) > 1 else ()
        return Hit(holder, _MESSAGE, fix(Replace(holder, new), claims=claims), causes)
    if not isinstance(holder, syntax.Display) or Kind.SHAPE not in kinds:
        return None
    is_shape = alike and _serves_as_shape(holder, facts)
    change = fix(Replace(holder, Code("a", a=_joined(parts, False)))) if is_shape else None
    return Hit(holder, _MESSAGE, change, causes)


def _joined(parts: list[ast.expr], as_list: bool) -> Hole:
    pieces: list[Hole] = []
    for starred, group in groupby(parts, lambda part: isinstance(part, ast.Starred)):
        run = list(group)
        if starred:
            pieces += (part.value for part in run if isinstance(part, ast.Starred))
        else:
            pieces.append(Code("[sizes]", sizes=run) if as_list else tuple_of(run))
    return chain("+", pieces)


def _serves_as_shape(node: ast.AST, facts: Facts) -> bool:
    """Whether only torch sees this sequence, so that its type does not matter."""
    for end in facts.uses.ends(node):
        starred = isinstance(parent := facts.parent(end), ast.Starred)
        call = facts.uses.consumer(parent if starred and parent else end)
        if not takes_as_shape(call, facts):
            return False
    return True


def _unpacking(star: ast.Starred, facts: Facts) -> Hit | None:
    """`*rest, c = x.shape`."""
    targets, statement = facts.parent(star), facts.function.statement(star)
    if not isinstance(statement, ast.Assign) or syntax.only_target(statement) is not targets:
        return None
    shape = statement.value
    value = facts.value(shape)
    if value.kind is not Kind.SHAPE or not value.traced or not isinstance(targets, ast.Tuple):
        return None
    reads = facts.definitions.readers(star.value) if isinstance(star.value, ast.Name) else None
    names = [star.value if target is star else target for target in targets.elts]
    usable = reads is not None and not facts.uses.closure_reads(facts.text(star.value))
    usable = usable and reads is not None and all(_serves_as_shape(read, facts) for read in reads)
    is_rebound = syntax.names_in(shape) & syntax.names_in(targets)
    if not usable or not facts.uses.is_pure(shape) or is_rebound:
        return Hit(statement, _MESSAGE)
    before = targets.elts.index(star)
    after = len(names) - before - 1
    parts = [
        (names[:before], f":{before}" if before > 1 else "0"),
        ([star.value] if reads else [], f"{before or ''}:{-after or ''}"),
        (names[before + 1 :], f"{-after}:" if after > 1 else "-1"),
    ]
    new = [_taking(group, at, shape) for group, at in parts if group]
    doubt = "the tensor has enough axes" if before and after else None
    change = fix(Replace(statement, new), assuming=doubt, claims=list_claim(facts))
    return Hit(statement, _MESSAGE, change)


def _taking(names: list[ast.expr], index: str, shape: ast.expr) -> Code:
    holes = {f"name_{at}": name for at, name in enumerate(names)}
    return Code(f"{', '.join(holes)} = shape[{index}]", shape=shape, **holes)
