"""Declares attributes of a module as constants of TorchScript."""

import ast

from traceready.analysis.scopes import Class
from traceready.editing.edits import Code, Edit, Hole, Insert, Quoted, Replace
from traceready.rules import Facts, syntax


def declared(cls: Class, facts: Facts) -> set[str]:
    """The names that the class lists in `__constants__`, or annotates as `Final`."""
    names = set[str]()
    for owner in facts.classes.ancestry(cls):
        for name, statement in owner.variables.items():
            if name == "__constants__":
                names.update(filter(None, map(syntax.string, ast.walk(statement))))
            elif isinstance(statement, ast.AnnAssign) and "Final" in ast.unparse(statement):
                names.add(name)
    return names


def declaring(cls: Class, name: str, facts: Facts, *before: Code) -> list[Edit] | None:
    """Add a name to `__constants__`, which unlike `Final` survives postponed annotations."""
    first = next((s for s in cls.node.body if not syntax.is_docstring(s)), cls.node.body[0])
    if any("__constants__" in sub.variables for sub in facts.classes.subclasses(cls)):
        return None
    if own := cls.variables.get("__constants__"):
        if not isinstance(own.value, syntax.Display):
            return None
        longer = Code("[names]", names=[*own.value.elts, Quoted(name)])
        return [Replace(own.value, longer), *([Insert(own, before)] if before else [])]
    if len(cls.node.bases) != 1:
        return None
    names: Hole = Code("[name]", name=Quoted(name))
    if facts.classes.lineage(cls)[1:] != ["torch.nn.Module"]:
        template = '[*getattr(base, "__constants__", ()), name]'
        names = Code(template, base=cls.node.bases[0], name=Quoted(name))
    return [Insert(first, [*before, Code("__constants__ = names", names=names)])]
