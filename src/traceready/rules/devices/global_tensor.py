import ast

from traceready.analysis import placement
from traceready.analysis.names import Global
from traceready.analysis.placement import Fate
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule
from traceready.rules.shared import buffers, hoisting


@rule(
    Cause.STAYS_ON_CPU | Cause.UNSCRIPTABLE,
    remedy="keep it on the module, as a non-persistent buffer",
)
def global_tensor(name: ast.Name, facts: Facts) -> Hit | None:
    """A module-level tensor stays on the CPU, and is captured as a constant without a name."""
    function = facts.function
    if name.id not in function.module.aliases or name.id in function.index.bindings:
        return None
    if not isinstance(facts.resolve(name), Global) or not facts.value(name).is_tensor:
        return None
    if not (reads := facts.reads_from(name)):
        return None
    message = f"`{name.id}` does not move with the model, and is captured without a name"
    return Hit(name, message, _as_buffer(reads, facts))


def _as_buffer(reads: list[ast.Name], facts: Facts) -> Fix | None:
    cls, self_name, name = facts.cls, facts.function.self_name, reads[0].id
    if not cls or not self_name or buffers.class_doubt(cls, facts):
        return None
    if hoisting.construction_doubt(cls, facts) or not all(map(facts.uses.is_only_read, reads)):
        return None
    if any(Fate.OTHER in placement.fates(read, facts) for read in reads):
        return None
    attribute = facts.fresh_attribute(name.lower().lstrip("_"))
    place = hoisting.registering(cls, attribute, Code("a.clone()", a=name), True, facts)
    uses = [Replace(read, Code("self.NAME", self=self_name, NAME=attribute)) for read in reads]
    assumption = f"`{name}` does not change once the model is built, and may follow the model"
    claims = [attribute, f"{cls.key}.__init__"]
    return fix(place, *uses, assuming=assumption, claims=claims) if place else None
