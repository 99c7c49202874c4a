import ast

from traceready.editing.edits import ChangeCall, Code, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.factories import layout_doubt


@rule(
    Cause.COPIED_DEVICE,
    names={"zeros", "ones", "empty", "full"},
    remedy="use `x.new_zeros(size, dtype=...)` and its kind",
)
def frozen_device(call: ast.Call, facts: Facts) -> Hit | None:
    """A trace writes `device=x.device` down as the example's device."""
    name, options = facts.uses.operation(call), syntax.keywords(call)
    device = options.get("device")
    if not name or not call.args or {*options} != {"device", "dtype"} or syntax.unpacks(call):
        return None
    if not isinstance(device, ast.Attribute) or device.attr != "device":
        return None
    source, dtype = facts.value(device.value), options["dtype"]
    if not source.is_tensor or not source.traced or not facts.uses.is_pure(device):
        return None
    if not facts.dotted(dtype) and syntax.last_name(dtype) != "dtype":
        return None  # It may be None, which means another type to each of the two calls.
    same_type = isinstance(dtype, ast.Attribute) and syntax.same(dtype.value, device.value)
    edit = ChangeCall(
        call,
        Code(f"x.new_{name}", x=device.value),
        group=name != "full" and len(call.args) > 1,
        drop=["device", "dtype"] if same_type else ["device"],
    )
    change = fix(edit, assuming=layout_doubt(device.value, facts))
    return Hit(call, "a trace builds this on the example's device, wherever it runs", change)
