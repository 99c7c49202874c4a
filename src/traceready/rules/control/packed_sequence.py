import ast

from traceready.rules import Cause, Facts, Hit, rule

_PACKERS = ("pack_padded_sequence", "pack_sequence")


@rule(
    Cause.PACKED_SEQUENCE | Cause.PROXY,
    names=_PACKERS,
    remedy="run the layer on the padded batch, and gather each row's result at its length",
)
def packed_sequence(call: ast.Call, facts: Facts) -> Hit | None:
    """The sizes of a packed sequence depend on the values of its lengths."""
    if not facts.calls(call, *(f"torch.nn.utils.rnn.{name}" for name in _PACKERS)):
        return None
    return Hit(call, "packing gives sizes that depend on the values of the lengths")
