"""Which functions run while a model is captured."""

import ast
from collections.abc import Iterable, Iterator

from traceready.analysis import outline, syntax
from traceready.analysis.inference import Inference
from traceready.analysis.scopes import Class, Function, Module, Scope

_SET_UP = ("__", "init", "_init", "reset", "_reset", "load", "_load", "extra_repr")


class Reach:
    """Follows each `forward` of a file, then asks whether other files lead to what is left."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.names = inference.names
        self.classes = inference.classes
        self._within: dict[Module, set[Function]] = {}
        self._reached: dict[Function, bool] = {}
        self._named: set[Function] = set()

    def is_reached(self, function: Function) -> bool:
        if function in self._from_forward(function.module):
            return True
        if function not in self._reached:
            self._reached[function] = False
            callers = (caller for caller in self._callers(function) if isinstance(caller, Function))
            self._reached[function] = (
                self._is_mixed_in(function)
                or any(map(self.is_reached, callers))
                or (function.is_at_top and self._runs_elsewhere(function, function.name))
            )
        return self._reached[function]

    def is_uncalled(self, function: Function) -> bool:
        """Whether an unreached function has no caller in the project, so may have one outside."""
        if not function.is_at_top or function in self._named:
            return False
        path = function.module.path
        return not (path and outline.calling_files(self.names.project, path, function.name))

    def _from_forward(self, module: Module) -> set[Function]:
        if module not in self._within:
            pending: list[tuple[Function, Class | None]] = [
                (forward, cls)
                for cls in module.classes
                for name in ("forward", "__call__")
                if self.classes.may_be_module(cls) and (forward := self.classes.method(cls, name))
            ]
            pending += [(f, None) for f in module.functions if f.name == "forward" and not f.cls]
            seen = set(pending)
            while pending:
                for step in self._steps(*pending.pop(), module):
                    if step not in seen:
                        seen.add(step)
                        pending.append(step)
            self._within[module] = {function for function, _ in seen}
        return self._within[module]

    def _steps(
        self, function: Function, instance: Class | None, module: Module
    ) -> Iterator[tuple[Function, Class | None]]:
        """What a function leads to in `module`, when `self` is an `instance`."""
        yield from ((inner, instance) for inner in function.inner)
        defined = module.function_names
        for name in function.own_attributes if instance else ():
            assert instance
            if method := self.classes.method(instance, name):
                yield method, instance
            elif function.module is module:
                yield from self._stored_functions(instance, name)
        for node in function.index.of(ast.Attribute):
            is_named = node.attr in defined or node.attr == "forward"
            if is_named and not (instance and function.own_attribute(node)):
                call = function.parent(node)
                if isinstance(call, ast.Call) and (callee := self.inference.callee(call, function)):
                    inherited = instance and callee.cls in self.classes.lineage(instance)
                    if inherited or callee.module is module:
                        yield callee, instance if inherited else callee.cls
        if function.module is module:
            for name, reads in function.index.reads.items():
                found = name in defined and self.names.resolve(reads[0], function)
                if isinstance(found, Function) and found.module is module:
                    yield found, None

    def _stored_functions(self, cls: Class, name: str) -> Iterator[tuple[Function, Class | None]]:
        for store in self.classes.stores(cls, name):
            if isinstance(store.value, ast.Name | ast.Attribute | ast.IfExp):
                for node in ast.walk(store.value):
                    if method := self.classes.method(cls, store.function.own_attribute(node) or ""):
                        yield method, cls
                    elif isinstance(node, ast.Name) and node.id in cls.module.globals:
                        if isinstance(found := self.names.resolve(node, store.function), Function):
                            yield found, None

    def _callers(self, function: Function) -> Iterator[Scope]:
        cls, module = function.cls, function.module
        if function.outer is not module.top and not cls:
            yield from filter(None, [function.outer])
        elif not cls:
            for scope, _ in self.names.references(function, module):
                self._named.add(function)
                yield scope
        elif not function.name.startswith(_SET_UP) and not self._is_custom_gradient(cls):
            callers = self.inference.callers
            users: Iterable[Module] = [module]
            if self._runs_elsewhere(function, cls.name):  # A method's name alone says too little.
                users = self.names.users(module, cls.name, f".{function.name}(")
            for user in users:
                yield from (scope for scope, _ in callers.named_calls(function, user))

    def _is_mixed_in(self, function: Function) -> bool:
        """Whether this is the `forward` of a plain class that some Module inherits from."""
        cls = function.cls
        if not cls or function.name != "forward" or self._is_custom_gradient(cls):
            return False
        return any(map(self.classes.is_module, self.classes.subclasses(cls)))

    def _is_custom_gradient(self, cls: Class) -> bool:
        return any(syntax.last_name(base) == "Function" for base in cls.node.bases)

    def _runs_elsewhere(self, function: Function, imported: str) -> bool:
        project, path = self.names.project, function.module.path
        return path is not None and outline.runs_in_forward_elsewhere(
            project, path, imported, function.name
        )
