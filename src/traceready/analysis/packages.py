"""How far up a file can import from its own package, however the file itself is loaded."""

import ast
from itertools import takewhile
from pathlib import Path

from traceready.analysis import reading
from traceready.analysis.names import Names
from traceready.analysis.programs import Sign
from traceready.analysis.project import Project
from traceready.analysis.scopes import Module
from traceready.helpers import SHARED_MODULE

_MAIN_GUARDS = ('"__main__"', "'__main__'")


def package_level(module: Module, names: Names) -> int:
    """The number of dots that lead to the file's outermost package; 0 if an import could fail."""
    path, programs = module.path, names.project.programs
    if not path or path.suffix != ".py" or path.stem == SHARED_MODULE:
        return 0
    if not reading.is_package(path.parent):
        return 0
    at_top = set[str]().union(*map(programs.imported_by, programs.around(path)))
    levels = (getattr(statement, "level", 0) for statement in module.tree.body)
    level = max(levels, default=0)
    if not level and (path.stem in at_top or _may_stand_alone(module, path, names.project)):
        return 0
    if not level and programs.showing(path, Sign.CHANGES_IMPORTS):
        packages = takewhile(reading.is_package, path.parents)
        if not any(_is_used_as_a_package(one, at_top) for one in packages):
            return 0
    level = reach = max(level, 1)
    while _lies_in_a_package(path.parents[reach - 1], at_top, names.project):
        reach += 1
        level = reach if _is_used_as_a_package(path.parents[reach - 1], at_top) else level
    return level


def _is_used_as_a_package(folder: Path, at_top: set[str]) -> bool:
    """Whether some file imports it by its name, or it imports its own modules."""
    own = (module for module, _ in reading.imports_in(folder / "__init__.py"))
    return folder.name in at_top or any(module.startswith(".") for module in own)


def _may_stand_alone(module: Module, path: Path, project: Project) -> bool:
    """Whether there are signs that a file without relative imports is run or loaded by itself."""
    runs = (
        isinstance(statement, ast.For | ast.While | ast.With)
        or (isinstance(statement, ast.Expr) and "wrap(" not in module.source.of(statement))
        for statement in module.tree.body[bool(ast.get_docstring(module.tree)) :]
    )
    siblings = (path.with_name(f"{name}.py") for name in project.programs.imported_by(path))
    return (
        module.mentions(*_MAIN_GUARDS)
        or any(runs)
        or any(sibling.exists() for sibling in siblings if sibling.stem != path.parent.name)
        or reading.is_project_root(path.parent)
        or bool(project.programs.showing(path, Sign.LOADED_BY_PATH))
    )


def _lies_in_a_package(folder: Path, at_top: set[str], project: Project) -> bool:
    """An `__init__.py` above the folder is not enough: scripts there import it by its own name."""
    above = folder.parent
    if not reading.is_package(above) or reading.is_project_root(above) or folder.name in at_top:
        return False
    files = (one for one in project.files(above, False) if one.stem != "__main__")
    return not any(b"__main__" in reading.content(one) for one in files)
