"""Work that leaves torch for numpy, and comes back within the same function."""

import ast

from traceready.analysis import liveness
from traceready.editing.edits import Fix
from traceready.helpers import IN_EXPORT
from traceready.rules import Cause, Facts, syntax
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.graph_forms.translation import Translator
from traceready.rules.shared.graph_forms.writing import helper

TO_TENSOR = ("torch.from_numpy", "torch.tensor", "torch.as_tensor")
_NOT_IN_TORCH = ("numpy.random.", "numpy.load", "numpy.save", "numpy.vectorize", "numpy.apply_")


def kept_in_torch(start: ast.Call, facts: Facts) -> Fix | None:
    """Have export do the work after `start`, a call of `.numpy()`, with torch's own numpy."""
    first = facts.function.statement(start)
    block, arrays = facts.function.block(first), set[str]()
    returns: list[ast.Call] = []
    last = first

    def is_array(node: ast.AST) -> bool:
        """It adds to `returns`."""
        inner = [is_array(part) for part in ast.iter_child_nodes(node)]
        if any(inner) and facts.calls(node, *TO_TENSOR):
            returns.append(node)
            return False
        return any(inner) or node is start or getattr(node, "id", "") in arrays

    for statement in block[block.index(first) :]:
        if statement is not first and arrays.isdisjoint(liveness.reads(statement)):
            arrays -= liveness.surely_assigned([statement])
            continue
        last, names = statement, liveness.assigned([statement])
        if (
            not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return)
            or not statement.value
        ):
            return None
        if not is_array(statement.value) and not isinstance(statement, ast.AugAssign):
            arrays -= names
        elif not names and arrays.isdisjoint(syntax.names_in(*getattr(statement, "targets", ()))):
            return None  # An array is returned, or stored.
        else:
            arrays |= names
    steps = block[block.index(first) : block.index(last) + 1]
    if not returns or any(facts.dotted(n).startswith(_NOT_IN_TORCH) for n in syntax.walk(*steps)):
        return None
    if arrays & liveness.Liveness(facts.function.node.body).after[last] and not isinstance(
        last, ast.Return
    ):
        return None

    def adapt(writer: Translator) -> None:
        def respell(node: ast.AST) -> str | None:
            if not any(syntax.contains(step, node) for step in steps):
                return None
            if tensor := syntax.method_call(node, "numpy"):
                return f"{helper('_numpy')}.asarray({writer.text(tensor)})"
            if node in returns and isinstance(node, ast.Call):
                text = f"{helper('_numpy')}.asarray({writer.text(node.args[0])}).tensor"
                options = ", ".join(map(writer.text, [*node.args[1:], *node.keywords]))
                return f"{text}.clone()" + f".to({options})" * bool(options)
            dotted = facts.dotted(node) if isinstance(node, ast.Name | ast.Attribute) else ""
            return helper("_numpy") + dotted[5:] if dotted.startswith("numpy.") else None

        writer.respellings.append(respell)
        writer.translated.add(start)

    assumption = "torch has these functions of numpy, and rounds as numpy does"
    return graph_form(
        start, facts, Cause.NUMPY, gate=IN_EXPORT, assuming=assumption, until=last, adapt=adapt
    )
