"""Import a model's module from a file or a package, and a second copy of it beside the first."""

import ast
import io
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from traceready.errors import TracereadyError


@dataclass(frozen=True)
class Source:
    """A module's file, the folder that imports start from, and the module's dotted name."""

    file: Path
    root: Path
    name: str

    @classmethod
    def find(cls, text: str) -> "Source":
        """Locate `file.py` or `package.module` without running any of it."""
        if text.endswith(".py") or "/" in text:
            if not Path(text).is_file():
                raise TracereadyError(f"no such file: {text}")
            return cls.of_file(Path(text).resolve())
        top, *rest = text.split(".")
        with _on_path([Path.cwd()]):
            spec = find_spec(top) if top.isidentifier() else None
        if spec and not rest and spec.has_location and not spec.submodule_search_locations:
            return cls(Path(str(spec.origin)), Path(str(spec.origin)).parent, text)
        for folder in (spec.submodule_search_locations or ()) if spec else ():
            stem = Path(folder, *rest)
            for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if file.is_file():
                    return cls(file.resolve(), Path(folder).resolve().parent, text)
        raise TracereadyError(f"no module named {text!r}")

    @classmethod
    def of_file(cls, file: Path) -> "Source":
        root, levels = file.parent, _relative_levels(file)
        while root != root.parent and (levels > 0 or (root / "__init__.py").is_file()):
            root, levels = root.parent, levels - 1
        parts = file.relative_to(root).with_suffix("").parts
        return cls(file, root, ".".join(parts).removesuffix(".__init__"))

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]

    def load(self) -> ModuleType:
        """Import it. Its folders stay on `sys.path`, for imports that happen later."""
        for folder in (Path.cwd(), self.root):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        return _import(self)


def _relative_levels(file: Path) -> int:
    """How many packages up the file's relative imports reach."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError, OSError):  # Importing the file will report it.
        return 0
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


@contextmanager
def _on_path(folders: list[Path]) -> Iterator[None]:
    before = list(sys.path)
    sys.path[:0] = map(str, folders)
    invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before


_drafts: dict[Path, str] = {}


class _FreshLoader(SourceFileLoader):
    """Uses no cached .pyc, which neither a draft nor an edit in the same second makes stale."""

    def get_code(self, fullname: str | None) -> CodeType:
        text = _drafts.get(Path(self.path).resolve())
        if text is not None:  # TorchScript and tracebacks read the source from this cache.
            lines = io.StringIO(text, newline=None).readlines()
            linecache.cache[self.path] = len(text), None, lines, self.path
        source = Path(self.path).read_bytes() if text is None else text
        return compile(source, self.path, "exec", dont_inherit=True)


class _DraftFinder(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (f.find_spec(fullname, path, target) for f in others)), None)
        if spec and spec.origin and Path(spec.origin).resolve() in _drafts:
            spec.loader = _FreshLoader(fullname, spec.origin)
        return spec


def import_drafts(texts: Mapping[Path, str]) -> None:
    """For the rest of this process, importing one of these files runs the text given for it."""
    _drafts.update(texts)
    sys.meta_path.insert(0, _DraftFinder())


def _execute(name: str, file: Path) -> ModuleType:
    spec = spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise TracereadyError(f"{file} is not a Python file")
    module = sys.modules[name] = module_from_spec(spec)
    try:
        exec(_FreshLoader(name, str(file)).get_code(name), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import(source: Source) -> ModuleType:
    if "." in source.name or source.file.name == "__init__.py":
        try:
            with _on_path([source.root]):
                module = import_module(source.name)
            if Path(module.__file__ or "").resolve() == source.file.resolve():
                return module
        except ImportError:  # The package may import much that this one file does not need.
            if _relative_levels(source.file):
                raise
    name = source.file.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    return _execute(name, source.file)


class OtherCopy:
    """Another version of a source, with modules of its own under the same names."""

    def __init__(self, source: Source, place: Path, roots: Sequence[Path] = ()) -> None:
        """`roots` are further folders of the copy that imports start from."""
        self.source = source
        self.file = place if place.is_file() else _counterpart(source.file, place)
        self.found = Source.of_file(self.file)
        # A lone copy of one file borrows the rest of its package from the candidate.
        self.lone = "." in source.name and not (
            (self.file.parent / "__init__.py").is_file() or self.found.name == source.name
        )
        self.folders = [self.file.parent if self.lone else self.found.root]
        self.folders += [place] if place.is_dir() and not (place / "__init__.py").exists() else []
        self._modules: dict[str, ModuleType] = {}
        self._names = {source.top} if not self.lone else set()
        for folder in set(self.folders) - {source.root, Path.cwd()}:
            self._names |= _importable(folder) & (
                _importable(source.root) | _importable(Path.cwd())
            )
        self.folders += roots
        self._names |= {name for root in roots for name in _importable(root)}
        self._names -= {"torch", "numpy", "traceready", *sys.stdlib_module_names}

    @contextmanager
    def active(self) -> Iterator[None]:
        """While inside, imports find this copy's modules."""
        others = self._take()
        sys.modules.update(self._modules)
        try:
            with _on_path([*self.folders, self.source.root, Path.cwd()]):
                yield
        finally:
            self._modules = self._take()
            sys.modules.update(others)

    def _take(self) -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}

    def load(self) -> ModuleType:
        """Import it. Call this while it is `active`."""
        if self.lone:
            return _execute(f"{self.source.name}_original", self.file)
        package = self.found.root / self.found.top / "__init__.py"
        if self.found.top == self.source.top or not package.is_file():
            return _import(self.found)
        _execute(self.source.top, package)  # A renamed copy still imports itself by the old name.
        return import_module(self.source.top + self.found.name.removeprefix(self.found.top))


def _importable(folder: Path) -> set[str]:
    return {p.stem for p in folder.iterdir() if p.suffix == ".py" or (p.is_dir() and not p.suffix)}


def _counterpart(file: Path, folder: Path) -> Path:
    """The file under `folder` whose path has the longest ending in common with `file`."""
    for start in range(1, len(file.parts)):
        if (found := folder.joinpath(*file.parts[start:])).is_file():
            return found
    raise TracereadyError(f"{folder} has no copy of {file.name}")
