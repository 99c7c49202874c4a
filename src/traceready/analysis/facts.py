"""The one analysis that every rule asks."""

import ast
from functools import cached_property, partial
from typing import TypeGuard

from traceready.analysis import syntax, vocabulary
from traceready.analysis.classes import Classes, Store
from traceready.analysis.evidence import Evidence
from traceready.analysis.inference import Inference
from traceready.analysis.names import Names, Referent
from traceready.analysis.project import Project
from traceready.analysis.reach import Reach
from traceready.analysis.scopes import Function, Module
from traceready.analysis.values import Value
from traceready.helpers import GRAPH_FORMS, gate_of, helper_name
from traceready.targets import TARGETS, passing


class Analysis:
    """Everything that is known about one file."""

    def __init__(
        self,
        module: Module,
        project: Project,
        evidence: Evidence | None = None,
        in_memory: bool = False,
    ) -> None:
        self.module = module
        self.in_memory = in_memory
        """Whether nobody will have to read the fixed code."""
        self.evidence = evidence
        self.names = Names(project, module)
        self.classes = Classes(self.names)
        self.inference = Inference(self.names, self.classes, evidence)
        self.reach = Reach(self.inference)

    def release(self) -> None:
        """Break the reference cycles of an analysis that is done with, which frees it at once."""
        vars(self.inference).clear()

    def runs_in_forward(self, function: Function) -> bool:
        if self.evidence and function.key in self.evidence.arguments:
            return True
        return self.reach.is_reached(function)


class Facts:
    """The analysis, seen from inside one function."""

    def __init__(self, analysis: Analysis, function: Function) -> None:
        self.analysis = analysis
        self.function = function
        self.cls = function.cls
        self.classes = analysis.classes
        self.uses = analysis.inference.uses(function)
        self.definitions = self.uses.definitions
        self.parent = function.parent

    def of(self, function: Function) -> "Facts":
        return Facts(self.analysis, function)

    def value(self, node: ast.AST) -> Value:
        return self.analysis.inference.value(node, self.function)

    def bound(self, binding: ast.AST) -> Value:
        """What a parameter holds, or what an assignment or a loop gives one of its names."""
        return self.analysis.inference.bound(binding, self.function)

    def mentions(self, *snippets: str) -> bool:
        """Whether the function's text has one of these."""
        text = self.text(self.function.node)
        return any(snippet in text for snippet in snippets)

    def is_elif(self, branch: ast.stmt) -> bool:
        return self.text(branch).startswith("elif")

    def is_only_for_training(self, node: ast.AST) -> bool:
        """Whether a test of `self.training`, around this node or beside it, rules out eval mode."""
        inner = node
        for outer in self.function.ancestors(node):
            if isinstance(outer, ast.BoolOp):
                if _needs_training(outer, isinstance(outer.op, ast.And)):
                    return True
            elif isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
                if _needs_training(outer.test, _is_first_arm(inner, outer)):
                    return True
            if isinstance(inner, ast.stmt):
                block = self.function.block(inner)
                exits = (
                    s
                    for s in block[: block.index(inner)]
                    if isinstance(s, ast.If) and syntax.exits(s.body)
                )
                if any(_needs_training(branch.test, False) for branch in exits):
                    return True
            inner = outer
        return False

    def is_in_try(self, node: ast.AST) -> bool:
        return any(getattr(outer, "handlers", None) for outer in self.function.ancestors(node))

    def resolve(self, node: ast.AST) -> Referent:
        return self.analysis.names.resolve(node, self.function)

    def dotted(self, node: ast.AST) -> str:
        """The full name of a library's object, such as "torch.zeros"; or ""."""
        return self.analysis.names.dotted(node, self.function)

    def calls(self, node: ast.AST | None, *dotted: str) -> TypeGuard[ast.Call]:
        return isinstance(node, ast.Call) and self.dotted(node.func) in dotted

    def called_name(self, node: ast.AST) -> str:
        """The last name of an attribute, or of what a call runs, seen through an alias."""
        named = node.func if isinstance(node, ast.Call) else node
        if isinstance(named, ast.Name) and named.id in self.function.module.aliases:
            return self.dotted(named).rpartition(".")[2] or named.id
        return syntax.last_name(named)

    @cached_property
    def called_names(self) -> set[str]:
        return set(map(self.called_name, self.function.index.of(ast.Call)))

    def cast_of(self, node: ast.AST | None, *dotted: str) -> ast.expr | None:
        """The argument, if `node` calls one of these functions with just one."""
        return syntax.only_argument(node) if self.calls(node, *dotted) else None

    def callee(self, call: ast.Call) -> Function | None:
        return self.analysis.inference.callee(call, self.function)

    def passed_as(self, given: ast.AST, call: ast.Call) -> tuple["Facts", ast.arg] | None:
        """The function of the project that receives this argument, and the parameter."""
        if (callee := self.callee(call)) and not syntax.unpacks(call):
            unbound = bool(callee.self_name and self.resolve(call.func) is callee)
            for at, parameter in enumerate(callee.parameters):
                if syntax.argument(call, at + unbound, parameter.arg) is given:
                    return self.of(callee), parameter
        return None

    def may_change(self, end: ast.AST) -> bool:
        """Whether this use of a tensor changes it in place, or gives it to code that may."""
        call = self.uses.consumer(end)
        if self.uses.is_written(end) or not call:
            return self.uses.is_written(end)
        if self.dotted(call.func) or self.uses.operation(call):
            return False
        layer = vocabulary.layer_name(self.value(call.func).cls)
        return layer not in vocabulary.SIZED_LAYERS and "Pool" not in layer

    def sources(self, name: ast.Name) -> list[tuple["Facts", ast.expr | None]]:
        """What a local name was assigned, or passed by the callers in sight; None if unknown."""
        found: list[tuple[Facts, ast.expr | None]] = []
        callers = self.analysis.inference.callers
        for binding in self.definitions.reaching(name):
            if isinstance(binding, ast.arg) and binding in self.function.parameters:
                given = list(callers.arguments(self.function, binding))
                for user, node in given:
                    found.append((self.of(user), node) if type(user) is Function else (self, None))
                if not given:
                    found.append((self, None))
                if default := self.function.defaults.get(binding):
                    found.append((self, default))
            else:
                found.append((self, self.function.assigned_value(binding)))
        return found or [(self, None)]

    def expanded(self, node: ast.expr) -> ast.expr:
        """The expression that a local name stands for, while that would still give the same."""
        value = self.definitions.assigned(node)
        if value and self.uses.is_pure(value) and self.definitions.unchanged(value, value, node):
            return self.expanded(value)
        return node

    def text(self, node: ast.expr | ast.stmt) -> str:
        return self.function.module.source.of(node)

    def reads_from(self, name: ast.Name) -> list[ast.Name]:
        """All reads of a name in the body, if this is the first of them; otherwise none."""
        function = self.function
        reads = function.index.reads.get(name.id, [])
        reads = [read for read in reads if function.statement(read) is not function.node]
        return reads if name is min(reads, key=syntax.position, default=None) else []

    def stores(self, node: ast.AST) -> list[Store]:
        """Where `self.name` is set, given a node that reads it."""
        name = self.function.own_attribute(node)
        return self.classes.stores(self.cls, name) if self.cls and name else []

    def may_be_unset(self, node: ast.AST) -> bool:
        """Whether this is a `self.name` that the class sets, but only under some condition."""
        stores = self.stores(node)
        return bool(stores) and not any(
            store.in_constructor
            and store.function.statement(store.node) in store.function.node.body
            for store in stores
        )

    def attribute_reads(self, name: str) -> list[tuple["Facts", ast.Attribute]]:
        """Each `self.name` in the classes whose code can run on this instance."""
        return [
            (self.of(function), node)
            for cls in (self.classes.family(self.cls) if self.cls else ())
            for function, nodes in self.analysis.inference.reads_of(cls, name)
            for node in nodes
            if isinstance(node.ctx, ast.Load)
        ]

    def fresh_name(self, wanted: str) -> str:
        """A name for a new local variable."""
        index = self.function.index
        return syntax.unused_name(wanted, lambda n: n in index.bindings or n in index.reads)

    def fresh_global(self, wanted: str) -> str:
        """A name that the file does not have."""
        text = self.function.module.source.text
        return syntax.unused_name(wanted, lambda name: syntax.has_word(text, name))

    def fresh_attribute(self, wanted: str) -> str:
        """A name for a new attribute, which no Module has, and no code near the class asks for."""
        assert self.cls
        return syntax.unused_name(wanted, partial(self.classes.is_taken, self.cls))

    @cached_property
    def gate(self) -> str | None:
        """The helper behind which this code runs, if it is part of a graph form."""
        function = self.function
        while isinstance(function.outer, Function):
            function = function.outer
        return gate_of(function.node) if function.is_at_top else None

    @cached_property
    def _targets(self) -> set[str]:
        function = self.function
        if gate := self.gate:
            return passing(gate)
        is_leaf = function.is_at_top and function.name in function.module.fx_leaves
        decorators = function.decorators | {"wrap"} if is_leaf else function.decorators
        return {name for name, one in TARGETS.items() if decorators.isdisjoint(one.hidden_by)}

    def targets_passing(self, test: str) -> set[str]:
        """The targets under which a call of this name is true."""
        return passing(test)

    def targets_at(self, node: ast.AST) -> set[str]:
        """The targets that see this node, given decorators and tests such as `is_scripting()`."""
        targets, inner = set(self._targets), node
        for outer in self.function.ancestors(node):
            if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
                targets &= _targets_with(outer.test, _is_first_arm(inner, outer))
            elif isinstance(outer, ast.BoolOp):
                for earlier in outer.values[: [*map(id, outer.values)].index(id(inner))]:
                    targets &= _targets_with(earlier, isinstance(outer.op, ast.And))
            if isinstance(inner, ast.stmt) and self.function.module.mentions(*GRAPH_FORMS):
                block = self.function.block(inner)
                for gate in block[: block.index(inner)]:
                    if isinstance(gate, ast.If) and syntax.exits(gate.body):
                        targets &= _targets_with(gate.test, False)
            inner = outer
        return targets


def _is_first_arm(part: ast.AST, branch: ast.If | ast.IfExp) -> bool:
    return part is branch.body or (isinstance(branch, ast.If) and part in branch.body)


def _needs_training(test: ast.expr, outcome: bool) -> bool:
    """Whether a test can have this outcome only in train mode."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _needs_training(test.operand, not outcome)
    if isinstance(test, ast.BoolOp):
        all_needed = isinstance(test.op, ast.And) == outcome
        return (any if all_needed else all)(_needs_training(one, outcome) for one in test.values)
    return outcome and syntax.last_name(test) == "training"


def _targets_with(test: ast.expr, outcome: bool) -> set[str]:
    """The targets under which a test can have this outcome."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _targets_with(test.operand, not outcome)
    if isinstance(test, ast.BoolOp):
        parts = [_targets_with(value, outcome) for value in test.values]
        all_needed = isinstance(test.op, ast.And) == outcome
        return set.intersection(*parts) if all_needed else set.union(*parts)
    name = syntax.last_name(test.func) if isinstance(test, ast.Call) else ""
    true_under = passing(helper_name(name))
    return true_under if outcome and true_under else TARGETS.keys() - true_under
