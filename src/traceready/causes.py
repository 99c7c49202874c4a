"""Why a capture goes wrong. A rule names causes, and each target lists those that it minds."""

from enum import Flag, auto


class Cause(Flag):
    """One piece of code can have several causes, joined with `|`."""

    # The limits of a way of capturing, which code of many kinds runs into.
    PROXY = auto()  # Python needs a real object, and symbolic tracing has only a placeholder.
    UNSCRIPTABLE = auto()  # Python outside the statically typed subset.
    UNRECORDED = auto()  # A value passes through Python, unseen by a recording of tensor calls.
    CONSTANT_FOLDING = auto()  # A call without a traced argument, which may run only once.
    FROZEN_MODE = auto()  # `self.training`, which a symbolic trace reads once.
    PROXY_TYPE = auto()  # A test of a type, which a placeholder answers differently.
    DEAD_CODE = auto()  # A change in place whose result nothing uses.

    SIZE_CAST = auto()  # int(x.shape[0] / 2), len(x)
    SIZE_CAST_IN_CHECK = auto()  # assert len(x) == len(y)
    SIZE_MATH = auto()  # math.sqrt(x.shape[0])
    SIZE_MIN_MAX = auto()  # min(x.shape[0], 8)
    SIZE_BRANCH = auto()  # if x.shape[0] > 8:
    SIZE_LOOP = auto()  # for step in range(x.shape[1]):
    SIZE_AS_CONSTANT = auto()  # math.log(x.shape[0]), or a cache for one size.
    SIZE_SPECIALISED = auto()  # A symbolic int becomes a plain one, where tracers are served.
    SIZE_AS_KERNEL = auto()  # F.avg_pool2d(x, x.shape[2:])
    SIZE_AS_SPLIT = auto()  # x.split(x.shape[0] // 2)
    CONDITIONAL_PAD = auto()  # if x.shape[1] % 2: x = F.pad(x, (0, 1))

    TENSOR_BRANCH = auto()  # if x.sum() > 0:
    TENSOR_CHECK = auto()  # assert x.isfinite().all()
    TENSOR_RAISE = auto()  # if x.isnan().any(): raise; also each check that needs such a jump.
    TENSOR_TO_NUMBER = auto()  # x.max().item()
    TENSOR_TO_TEXT = auto()  # print(f"{x.mean():.2f}")
    UNCHECKED_BOUND = auto()  # cache[start : start + n] = x, after start = position.item()
    FEW_BOXES = auto()  # nms(boxes, scores, 0.5)
    DATA_ATTRIBUTE = auto()  # x.data
    DATA_ASSIGNMENT = auto()  # x.data = y
    NUMPY = auto()  # np.arange(x.shape[0])

    STATE = auto()  # self.hidden = self.cell(x, self.hidden)
    STATE_IN_PLACE = auto()  # self.total.add_(x)
    COUNTER = auto()  # self.calls += 1
    PYTHON_RANDOM = auto()  # random.random(), np.random.rand()
    NUMPY_RANDOM = auto()  # np.random.rand()
    UNKNOWN_CONTAINER = auto()  # return Result(scores=x), for a dataclass
    PACKED_SEQUENCE = auto()  # pack_padded_sequence(x, lengths)

    OUTPUT = auto()  # print("step"), logger.debug("step")
    VARIABLE = auto()  # Variable(x)
    NEW_PARAMETER = auto()  # nn.Linear(4, 4)(x)

    NAMED_GPU = auto()  # x.cuda()
    MODULE_CAST = auto()  # self.router.to(torch.float32)
    STAYS_ON_CPU = auto()  # x + torch.ones(3)
    COPIED_DEVICE = auto()  # torch.ones(3, device=x.device)


NO_CAUSE = Cause(0)
AFTER_A_MOVE = Cause.STAYS_ON_CPU | Cause.COPIED_DEVICE
"""The causes whose harm shows on another device, and not in the capture itself."""
CHANGES_BETWEEN_CALLS = Cause.STATE | Cause.STATE_IN_PLACE | Cause.PYTHON_RANDOM
"""The causes that leave a graph's first call right, so that a quick test misses them."""
MASKED = CHANGES_BETWEEN_CALLS | Cause.CONSTANT_FOLDING | Cause.DEAD_CODE | Cause.PROXY_TYPE
"""The silent causes that a fix must not uncover by letting a capture succeed."""
