import ast
import re

from traceready.analysis.names import Global
from traceready.analysis.programs import Sign
from traceready.editing.edits import AddParameter, Code, Edit, Fix, Replace, fix
from traceready.rules import NUMBERS, Cause, Facts, Hit, Kind, Value, rule, syntax
from traceready.rules.shared import constants, types


@rule(Cause.UNSCRIPTABLE, remedy="pass it as an argument, or keep it on the module")
def global_constant(name: ast.Name, facts: Facts) -> Hit | None:
    """TorchScript cannot read a number from a module-level variable."""
    function = facts.function
    if name.id not in function.module.globals or name.id in function.index.bindings:
        return None
    found = facts.resolve(name)
    if not isinstance(found, Global) or not _is_constant(facts.value(name)):
        return None
    if not (reads := facts.reads_from(name)):
        return None
    message = f"TorchScript cannot read the global `{name.id}`"
    change = _on_class(found, reads, facts) if facts.cls else _as_default(name, facts)
    return Hit(name, message, change)


def _is_constant(value: Value) -> bool:
    if value.kind is Kind.TUPLE and value.items:
        return all(map(_is_constant, value.items))
    return value.kind in (*NUMBERS, Kind.BOOL, Kind.STR)


def _as_default(name: ast.Name, facts: Facts) -> Fix | None:
    """A last parameter of the same name, whose default is the global."""
    function, kind = facts.function, types.annotation(facts.value(name))
    given = function.node.args
    if not kind or not function.is_at_top or not given.args or not types.can_annotate(facts):
        return None
    defined = function.module.globals[name.id][-1]
    if function.is_variadic or given.kwonlyargs or defined.lineno > function.node.lineno:
        return None
    last = given.args[-1]
    if facts.mentions("=(", "= (") and last in function.defaults:  # It may end in a `)`.
        return None
    edit = AddParameter(function.defaults.get(last, last), name.id, kind, Code("a", a=name))
    return fix(edit, assuming=f"`{name.id}` is not changed after import", claims=[function.key])


def _on_class(found: Global, reads: list[ast.Name], facts: Facts) -> Fix | None:
    cls, module, name = facts.cls, facts.function.module, reads[0].id
    self_name = facts.function.self_name
    if not cls or not self_name or not facts.classes.is_module(cls) or name.startswith("__"):
        return None
    if syntax.position(module.globals[name][-1]) > syntax.position(cls.node):
        return None
    own = cls.variables.get(name)
    edits: list[Edit] | None = []
    if not (own and syntax.is_name(own.value, name)):
        has_others = facts.classes.foreign_bases(cls) != ["torch.nn.Module"]
        may_be_taken = not name.isupper() and (has_others or facts.classes.sets_any_attribute(cls))
        if may_be_taken or facts.fresh_attribute(name) != name:
            return None
        edits = constants.declaring(cls, name, facts, Code("name = name", name=name))
    if edits is None:
        return None
    uses = [Replace(read, Code("self.NAME", self=self_name, NAME=name)) for read in reads]
    users = facts.analysis.names.users(found.module, found.name)
    changes = re.compile(rf"globals\(\)|\.{name}\s*[-+*/]?=[^=]|(setattr|patch).*\b{name}\b")
    is_set = any(changes.search(user.source.text) for user in users)
    is_set = is_set or _is_set_by_name(found, facts)
    doubt = f"`{name}` is not changed after import" if is_set else None
    return fix(*edits, *uses, assuming=doubt, claims=[f"{cls.key}.__constants__"] if edits else [])


def _is_set_by_name(found: Global, facts: Facts) -> bool:
    """Whether some file sets globals of this module, or of one it looks up, by a computed name."""
    path, project = found.module.path, facts.analysis.names.project
    stem = (path.parent.name if path.name == "__init__.py" else path.stem) if path else ""
    files = project.programs.showing(path, Sign.SET_BY_NAME)
    in_others = (project.ask(_sets_globals_of, file, stem) for file in files)
    return _sets_globals_of(found.module.source.text, stem) or any(in_others)


def _sets_globals_of(text: str, stem: str) -> bool:
    if "setattr(" in text and re.search(r"import_module\(|sys\.modules\[|__import__\(", text):
        return True
    if not stem or not (
        imports := re.findall(rf"import .*\b{re.escape(stem)}\b(?: as (\w+))?", text)
    ):
        return False
    names = "|".join(re.escape(alias or stem) for alias in imports)
    calls = rf"(setattr|vars|patch\.\w+)\(\s*([\w.]*\.)?({names})\s*[,)]"
    return bool(re.search(rf"{calls}|\b({names})\.__dict__", text))
