import ast
from collections.abc import Sequence

from traceready.analysis import liveness
from traceready.editing.edits import Fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.graph_forms.translation import Translator
from traceready.rules.shared.graph_forms.writing import NoGraphForm, helper

_PACKERS = ("pack_padded_sequence", "pack_sequence")
_HOME = "torch.nn.utils.rnn"
_ASSUMPTION = "results may differ by rounding, and an LSTM's gates get inputs below 1,000"

_Held = dict[str, str]
"""The variables that may hold a packed sequence, each with the test under which it does, or ""."""


@rule(
    Cause.PACKED_SEQUENCE | Cause.PROXY,
    names=_PACKERS,
    remedy="run the layer on the padded batch, and gather each row's result at its length",
)
def packed_sequence(call: ast.Call, facts: Facts) -> Hit | None:
    """The sizes of a packed sequence depend on the values of its lengths."""
    if not facts.calls(call, *(f"{_HOME}.{name}" for name in _PACKERS)):
        return None
    message = "packing gives sizes that depend on the values of the lengths"
    return Hit(call, message, _on_the_padded_batch(call, facts))


def _on_the_padded_batch(call: ast.Call, facts: Facts) -> Fix | None:
    """One graph form for all the packed sequences of a function."""
    flow = _Flow(facts)
    try:
        flow.block(facts.function.node.body, {})
    except NoGraphForm:
        return None
    if call not in flow.helpers:
        return None
    first, *_, last = sorted([call, *flow.helpers], key=syntax.position)

    def adapt(writer: Translator) -> None:
        writer.respellings.append(lambda node: flow.respelled(node, writer))
        writer.translated.add(first)

    cause = Cause.PACKED_SEQUENCE
    return graph_form(first, facts, cause, assuming=_ASSUMPTION, until=last, adapt=adapt)


class _Flow:
    """Follows packed sequences. Raises unless each goes only through layers, and to padding."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.helpers: dict[ast.AST, str] = {}
        """For each call that makes or takes one, the helper that stands for it."""

    def block(self, block: Sequence[ast.stmt], held: _Held) -> _Held:
        for statement in block:
            held = self._statement(statement, held)
        return {} if syntax.exits(block) else held

    def _statement(self, statement: ast.stmt, held: _Held) -> _Held:
        match statement:
            case ast.If(test, body, orelse):
                self._plain(test, held)
                key = ast.dump(test)
                taken = self.block(body, held)
                other = self.block(orelse, {n: t for n, t in held.items() if t != key})
                both = {name: "" for name in other if taken.get(name, other[name]) != other[name]}
                return {name: when or key for name, when in taken.items()} | other | both
            case ast.For(_, source, body, []) if not any(liveness.jumps_out(*body)):
                self._plain(source, held)
                while not (later := self.block(body, held)).keys() <= held.keys():
                    held = held | dict.fromkeys(later, "")
                return held | {name: "" for name in later if later[name] != held[name]}
            case ast.With(items, body):
                for item in items:
                    self._plain(item, held)
                return self.block(body, held)
            case ast.Assign([ast.Name(name)], value):
                when = self._sequence(value, held)
            case ast.Assign([ast.Tuple([ast.Name(name), state])], value) if (
                when := self._layer(value, held)
            ) is not None:
                self._plain(state, held)
            case _:
                self._plain(statement, held)
                name, when = "", None
        gone = liveness.surely_assigned([statement])
        kept = {name: test for name, test in held.items() if name not in gone}
        if when is not None and self.facts.uses.closure_reads(name):
            raise NoGraphForm
        return kept if when is None else kept | {name: when}

    def _sequence(self, node: ast.expr, held: _Held) -> str | None:
        """The test under which a value is a packed sequence. None if it is something else."""
        match node:
            case ast.Name(name):
                return held.get(name)
            case ast.Subscript(value, ast.Constant(0)) if (
                when := self._layer(value, held)
            ) is not None:
                return when
        if self.facts.calls(node, f"{_HOME}.pack_padded_sequence") and not syntax.unpacks(node):
            self._take(node, "_padded", [*node.args, *node.keywords], held)
            return ""
        self._plain(node, held)
        return None

    def _layer(self, node: ast.expr, held: _Held) -> str | None:
        """The same for the argument of a call that may run a recurrent layer."""
        if not isinstance(node, ast.Call) or len(node.args) not in (1, 2) or syntax.unpacks(node):
            return None
        if self.facts.dotted(node.func).startswith("torch.") or syntax.keywords(node).keys() - {
            "hx"
        }:
            return None
        if (when := self._sequence(node.args[0], held)) is not None:
            self._take(node, "_run_padded", [node.func, *node.args[1:], *node.keywords], held)
        return when

    def _plain(self, node: ast.AST, held: _Held) -> None:
        """For code that must give no packed sequence."""
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in held:
            raise NoGraphForm
        if self.facts.calls(node, *(f"{_HOME}.{name}" for name in _PACKERS)):
            raise NoGraphForm
        if self.facts.calls(node, f"{_HOME}.pad_packed_sequence") and not syntax.unpacks(node):
            if node.args and self._sequence(node.args[0], held) is not None:
                return self._take(node, "_unpadded", [*node.args[1:], *node.keywords], held)
        if isinstance(node, ast.Subscript) and syntax.number(node.slice) in (1, -1):
            if self._layer(node.value, held) is not None:
                return None
        for part in ast.iter_child_nodes(node):
            self._plain(part, held)
        return None

    def _take(self, call: ast.Call, name: str, rest: Sequence[ast.AST], held: _Held) -> None:
        self.helpers[call] = name
        for part in rest:
            self._plain(part, held)

    def respelled(self, call: ast.AST, writer: Translator) -> str | None:
        if not isinstance(call, ast.Call) or not (name := self.helpers.get(call)):
            return None
        given = [call.func, *call.args] if name == "_run_padded" else [*call.args]
        named = syntax.keywords(call)
        if name == "_padded":
            given[1:2] = map(self._as_tensor, given[1:2])
            named |= {key: self._as_tensor(named[key]) for key in named.keys() & {"lengths"}}
        keywords = (f"{key}={writer.text(value)}" for key, value in named.items())
        return helper(name, *map(writer.text, given), *keywords)

    def _as_tensor(self, lengths: ast.expr) -> ast.expr:
        """Lengths without the steps that bring them into Python, which would fix their number."""
        while (inner := syntax.method_call(lengths, "tolist", "numpy", "cpu")) is not None:
            lengths = inner
        return lengths
