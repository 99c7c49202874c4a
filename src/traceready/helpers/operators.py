"""The helpers of graph forms: the copies of a block in which operators stand for `if` and `for`.

They are copied into a user's file as those of `functions.py` are, and the same holds for their
names and docstrings. Outside a capture, each does in Python what its operator does.
"""

from typing import Any

import torch


def _in_graph(module: Any = None) -> bool:
    """Whether export or torch.compile is capturing this call, and no part of `module` trains."""
    if not torch.jit.is_scripting():
        if torch.compiler.is_compiling():
            parts = module.modules() if isinstance(module, torch.nn.Module) else []
            return not any(part.training for part in parts)
    return False


def _in_export(module: Any = None) -> bool:
    """Whether non-strict export is capturing this call, and no part of `module` trains."""
    if not torch.jit.is_scripting():
        return not torch.compiler.is_dynamo_compiling() and _in_graph(module)
    return False


def _own(values: Any) -> Any:
    """A contiguous copy of each tensor. An operator's results may share no memory."""
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda tensor: tensor.clone(memory_format=torch.contiguous_format), values
    )


def _truth(value: Any) -> torch.Tensor:
    """`bool(value)`, as a tensor without axes."""
    if isinstance(value, torch.Tensor):
        return value.reshape(()).bool()
    if isinstance(value, (bool, torch.SymBool)):
        return torch.scalar_tensor(value, dtype=torch.bool)
    if isinstance(value, (int, torch.SymInt)):
        return torch.full((), value) != 0
    return torch.full((), bool(value))


def _cond(test: Any, then: Any, otherwise: Any, *given: Any) -> Any:
    """`(then if test else otherwise)(*given)`. A graph keeps both arms."""
    is_open = isinstance(test, (torch.Tensor, bool, int, torch.SymBool, torch.SymInt))
    if not torch.compiler.is_compiling() or not is_open or test is True or test is False:
        return (then if test else otherwise)(*given)
    return torch.cond(_truth(test), lambda: _own(then(*given)), lambda: _own(otherwise(*given)))


def _carried(state: Any, step: Any) -> Any:
    """The first state of a loop, as tensors. A number takes the form that a `step` gives it."""
    if not any(isinstance(value, (int, float, torch.SymInt)) for value in state):
        return _own(state)
    tensors = []
    for value, later in zip(state, step(*state)):  # noqa: B905
        if isinstance(value, (int, float, torch.SymInt)):
            if isinstance(later, torch.Tensor):
                is_whole = not isinstance(value, float) or value % 1 == 0
                fits = value in (0, 1) if later.dtype == torch.bool else is_whole
                if not fits and not later.is_floating_point():
                    raise TypeError("a loop starts from a number that its later dtype cannot hold")
                value = torch.full_like(later, value)
            else:
                value = torch.full((), value, dtype=torch.double if type(later) is float else None)
        tensors.append(value)
    return _own(tuple(tensors))


def _while(test: Any, step: Any, *state: Any) -> Any:
    """`while test(*state): state = step(*state)`. The loop of a graph refuses gradients."""
    compiles_gradients = torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled()
    if not torch.compiler.is_compiling() or compiles_gradients:
        while test(*state):
            state = step(*state)
        return state
    state = torch.while_loop(
        lambda *state: _own(_truth(test(*state))),
        lambda *state: _own(step(*state)),
        _carried(state, step),
    )
    return _refusing_gradients(tuple(state), state)  # torch's own can be wrong.


def _refusing_gradients(values: Any, sources: Any) -> Any:
    """The same values, plus a zero from `sources` whose derivative raises. ONNX leaves it out."""
    trees = torch.utils._pytree

    def is_inexact(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())

    inexact = [source for source in trees.tree_leaves(sources) if is_inexact(source)]
    if not inexact:
        return values
    zeros = [(source.flatten()[:0].abs() // 1).sum() for source in inexact]
    zero = torch.stack([one.to(zeros[0]) for one in zeros]).sum().copy_(zeros[0].new_zeros(()))
    return trees.tree_map(lambda end: end + zero.to(end) if is_inexact(end) else end, values)


def _scan(step: Any, count: Any, width: int, *state: Any) -> Any:
    """Run `state, results = step(turn, *state)` for `range(count)`, and collect `width` results.

    Each gives a list, or from the operator, a tuple whose only item has an axis for the turns.
    """
    if not torch.compiler.is_dynamo_compiling() and isinstance(count, torch.SymInt):
        example: Any = count.node.hint
        if example is None or example > 0:
            try:
                state, columns = _scan_operator(step, count, state)
            except Exception:  # Unroll it, as export does by itself.
                if example is None:
                    raise
            else:
                sizes = [
                    n for one in torch.utils._pytree.tree_leaves(columns) for n in one.shape[1:]
                ]
                if any(isinstance(n, torch.SymInt) and n.node.hint is None for n in sizes):
                    raise TypeError("a loop collects results whose size may differ in each turn")
                return state, [(column,) for column in columns]
    rows = []
    for turn in range(count):
        state, results = step(turn, *state)
        rows.append(results)
    return state, [[row[at] for row in rows] for at in range(width)]


def _scan_operator(step: Any, count: Any, state: Any) -> Any:
    """The last state and the stacked results, from torch's `scan`. It refuses gradients."""
    from torch._higher_order_ops.scan import scan

    trees = torch.utils._pytree
    first, structure = trees.tree_flatten(_carried(state, lambda *state: step(0, *state)[0]))
    turns = torch.arange(count, device=first[0].device if first else None)

    # The operator needs some state, and fails where gradients are on unless all of it is floats.
    def as_floats(value: torch.Tensor) -> torch.Tensor:
        if value.is_floating_point() or value.is_complex():
            return value
        low = value.long() % 2**32  # Two doubles hold any int64.
        return torch.stack([value.long() - low, low]).double()

    def as_before(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        is_same = value.dtype == like.dtype
        return value if is_same else (value[0].long() + value[1].long()).to(like.dtype)

    def unpacked(carry: Any) -> Any:
        return trees.tree_unflatten([as_before(*pair) for pair in zip(carry, first)], structure)  # noqa: B905

    def combine(carry: Any, turn: torch.Tensor) -> Any:
        later, results = step(turn, *unpacked(carry))
        later = trees.tree_leaves(later)
        if [value.dtype for value in later] != [value.dtype for value in first]:
            raise TypeError("a variable changes its dtype from one turn of a loop to the next")
        ends = _own(([as_floats(value) for value in later] or carry, results))
        # ONNX export would trace the gradients of this step too, and often fail there.
        return trees.tree_map_only(torch.Tensor, torch.Tensor.detach, ends)

    start = [as_floats(value) for value in first] or [turns.new_zeros(()).float()]
    ends = scan(combine, start, turns)
    carry, columns = _refusing_gradients(ends, ends)
    return unpacked(carry), columns


def _at(tensor: Any, dim: int, index: Any) -> Any:
    """A copy of `tensor.select(dim, index)`, where `index` may be a tensor without axes."""
    if not isinstance(tensor, torch.Tensor):
        return tensor[(slice(None),) * dim + (index,) if dim else index]
    if not isinstance(index, torch.Tensor):
        return tensor.select(dim, index).clone()
    index = torch.where(index < 0, index + tensor.shape[dim], index).to(tensor.device)
    return tensor.index_select(dim, index[None]).squeeze(dim)


def _put(tensor: torch.Tensor, dim: int, index: Any, row: Any, has_axis: bool = False) -> Any:
    """A copy of `tensor` with `row` at this `index` of one axis, which `row` may have itself."""
    row = row if isinstance(row, torch.Tensor) else tensor.new_full((), row)
    row = row if has_axis else row.expand_as(tensor.select(dim, 0)).unsqueeze(dim)
    places = torch.arange(tensor.shape[dim], device=tensor.device)
    is_chosen = (places == index) | (places - tensor.shape[dim] == index)
    axes = [-1 if axis == dim % tensor.dim() else 1 for axis in range(tensor.dim())]
    row = row.to(tensor).expand_as(tensor.narrow(dim, 0, 1))
    return torch.where(is_chosen.view(axes), row, tensor)


def _stacked(rows: Any, dim: int = 0) -> torch.Tensor:
    """`torch.stack(rows, dim)`, for what `_scan` has collected."""
    if isinstance(rows, list):
        return torch.stack(rows, dim)
    stacked: torch.Tensor = rows[0]
    return stacked.movedim(0, dim).contiguous()


def _joined(rows: Any, dim: int = 0) -> torch.Tensor:
    """`torch.cat(rows, dim)`, for what `_scan` has collected."""
    if isinstance(rows, list):
        return torch.cat(rows, dim)
    dim = dim % (rows[0].dim() - 1)
    return _stacked(rows, dim).flatten(dim, dim + 1)


def _row(rows: Any, index: int) -> Any:
    """`rows[index]`, for what `_scan` has collected."""
    if isinstance(rows, list):
        return rows[index]
    return torch.utils._pytree.tree_map(lambda stacked: stacked[index], rows[0])


def _extended(first: Any, rows: Any) -> Any:
    """The items of the list `first`, and then what `_scan` has collected."""
    if isinstance(rows, list) or not first:
        return [*first, *rows] if first else rows
    each = torch.utils._pytree.tree_map
    return (each(lambda later, *items: torch.cat([torch.stack(items), later]), rows[0], *first),)


def _every_value(choices: torch.Tensor, count: int) -> Any:
    """`range(count)`. The graph raises if one of the `choices` lies outside it."""
    is_inside = ((choices >= 0) & (choices < count)).all()
    torch._assert_async(is_inside, "a choice lies outside the candidates")
    return range(count)


def _numpy() -> Any:
    """torch's own version of numpy, whose arrays are tensors that a capture can follow."""
    import torch._numpy as arrays

    return arrays


def _nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """torchvision's `nms`. A graph of that needs two boxes to survive, so two empty ones join."""
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True)  # ONNX would swap corners.
    more_boxes = torch.cat([torch.where(has_area, boxes, 0), boxes.new_zeros(2, 4)]).detach()
    more_scores = torch.cat([scores, scores.new_full((2,), torch.finfo(scores.dtype).min)]).detach()
    kept: torch.Tensor = torch.ops.torchvision.nms(more_boxes, more_scores, iou_threshold)
    return kept[kept < boxes.shape[0]]


def _batched_nms(
    boxes: torch.Tensor, scores: torch.Tensor, idxs: torch.Tensor, iou_threshold: float
) -> torch.Tensor:
    """torchvision's `batched_nms`, for any number of boxes, and with the same rounding."""
    # It takes few boxes in one pass, with each class moved aside, and many class by class.
    boxes, scores = boxes.detach(), scores.detach()
    count = torch.full((), boxes.shape[0], device=boxes.device)
    is_one_pass = count <= (1000 if boxes.device.type == "cpu" else 25_000)
    extent = torch.cat([boxes.flatten(), boxes.new_full((1,), torch.finfo(boxes.dtype).min)]).max()
    moved = torch.where(is_one_pass, boxes + (idxs.to(boxes) * (extent + 1))[:, None], boxes)
    passes = torch.where(is_one_pass, 0, idxs)

    def step(marks: torch.Tensor) -> Any:  # A mark is 0 before its pass, and 2 if the box is kept.
        is_due = passes == passes[(marks == 0).nonzero()[:1, 0]].sum()
        rows = is_due.nonzero()[:, 0]
        kept = rows[_nms(moved[rows], scores[rows], iou_threshold)]
        return ((marks + is_due).scatter(0, kept, torch.full_like(kept, 2)),)

    with torch.no_grad():
        first = torch.zeros_like(idxs, dtype=torch.long)
        (marks,) = _while(lambda marks: (marks == 0).sum() > 0, step, first)
    kept: torch.Tensor = (marks == 2).nonzero()[:, 0]
    if torch.onnx.is_in_onnx_export():  # Its sort is stable, but refuses to be asked for that.
        return kept[scores[kept].sort(descending=True)[1]]
    return kept[scores[kept].sort(descending=True, stable=True)[1]]


def _span(start: Any, length: int, size: int) -> slice:
    """`start : start + length`, with the checks from which export learns its length."""
    start = start.item() if isinstance(start, torch.Tensor) else start
    torch._check(start >= 0)
    torch._check(start + length <= size)
    return slice(start, start + length)


def _cast(module: Any, *args: Any, **kwargs: Any) -> Any:
    """`module.to(...)`, which export cannot do. It skips one that changes nothing."""
    if _in_export():
        parsed: Any = torch._C._nn._parse_to(*args, **kwargs)
        device, dtype, _, layout = parsed
        tensors = [*module.parameters(), *module.buffers()]
        dtypes = {one.dtype for one in tensors if one.is_floating_point() or one.is_complex()}
        is_there = all(device in (None, t.device, torch.device(t.device.type)) for t in tensors)
        if is_there and layout is None and (dtype is None or dtypes <= {dtype}):
            return module
    return module.to(*args, **kwargs)
