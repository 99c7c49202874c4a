"""The names of torch's functions, grouped by what the analysis needs to know of them."""

from traceready.analysis import tensor_methods


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SIZED_FACTORIES = words("zeros ones empty rand randn")
"""Factories that take their sizes loose, or as one sequence."""
RANDOM_FACTORIES = words("rand randn randint randperm normal")
FACTORIES = SIZED_FACTORIES | RANDOM_FACTORIES | words("full arange linspace logspace eye")
FROM_DATA = words("tensor as_tensor from_numpy")
RANDOM = RANDOM_FACTORIES | words(
    "rand_like randn_like randint_like bernoulli bernoulli_ multinomial normal_ uniform_ random_ "
    "dropout dropout1d dropout2d dropout3d alpha_dropout"
)

LEGACY_TYPES = {
    "Tensor": "",
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "LongTensor": "int64",
    "IntTensor": "int32",
    "ShortTensor": "int16",
    "CharTensor": "int8",
    "ByteTensor": "uint8",
    "BoolTensor": "bool",
}

SIZED_METHODS = words("view reshape expand repeat tile new_zeros new_ones new_empty resize_")
"""Tensor methods whose positional arguments are all sizes, loose or as one sequence."""

ALIASING = words(
    "view view_as reshape reshape_as expand expand_as broadcast_to permute transpose t T mT "
    "squeeze unsqueeze flatten unflatten narrow select split chunk unbind unfold diagonal "
    "movedim swapaxes contiguous detach data to type type_as cpu cuda float double half bfloat16 "
    "long int bool real imag as_tensor meshgrid broadcast_tensors atleast_1d atleast_2d ravel "
    "dropout dropout1d dropout2d dropout3d as_strided"
)
"""Operations whose result can share memory with their input."""

ELEMENTWISE = words(
    "abs add sub mul div neg pow exp log sqrt rsqrt sin cos tanh sigmoid relu gelu silu softmax "
    "log_softmax clamp clone contiguous detach to type_as float double half long bool dropout "
    "masked_fill permute transpose cumsum zeros_like ones_like"
)
"""Operations that keep the rank of their input."""
WITH_AXIS = words(
    "unsqueeze flatten unflatten cat stack linear conv1d conv2d conv3d interpolate pad bmm arange "
    "linspace eye avg_pool2d max_pool2d adaptive_avg_pool2d layer_norm"
)

TUPLE_RESULTS = tensor_methods.GIVE_A_TUPLE | words(
    "split meshgrid broadcast_tensors qr eig var_mean std_mean gradient eigh"
)
PAIR_WITH_DIM = tensor_methods.GIVE_EITHER - {"nonzero"}

TENSOR_METHODS = (SIZED_METHODS - {"reshape", "repeat", "tile"}) | words(
    "size dim numel nelement ndimension permute unsqueeze contiguous view_as expand_as type_as "
    "masked_fill masked_fill_ chunk unbind narrow detach softmax sigmoid tanh relu clamp pow "
    "matmul bmm mm gather scatter scatter_ index_select float long half double abs exp topk "
    "unflatten unfold new_full new_tensor new cuda is_cuda device requires_grad norm mul div "
    "mul_ add_ sqrt clone"
)
"""Attributes that show their owner to be a tensor, unless it is known to be something else."""
ARRAY_METHODS = (
    tensor_methods.GIVE_A_TENSOR | tensor_methods.GIVE_A_TUPLE | tensor_methods.GIVE_EITHER
) - words("add index put sort values mode resize") | words("item tolist unique")
"""Methods that make a traced value of unknown kind a tensor. Other containers lack them."""

NOT_TENSORS = words(
    "device Size finfo iinfo no_grad enable_grad set_grad_enabled inference_mode autocast dtype "
    "Generator get_default_dtype manual_seed load save result_type promote_types compile "
    "broadcast_shapes sym_int sym_float sym_min sym_max"
) | (
    tensor_methods.GIVE_SOMETHING_ELSE
    - TUPLE_RESULTS
    - words("unique cdouble cfloat cholesky solve")  # torch does not declare their results.
)
"""Functions of `torch`, and tensor methods, that return something else."""
PREDICATES = words("is_tensor is_floating_point is_complex is_contiguous equal allclose")

CONTAINERS = words("Sequential ModuleList ModuleDict ParameterList ParameterDict")
MODULE_CASTS = words("to cuda cpu float double half bfloat16")
TUPLE_LAYERS = words(
    "LSTM GRU RNN LSTMCell MultiheadAttention Identity Sequential Module DataParallel"
)
"""Layers whose result is not always a tensor."""
SIZED_LAYERS = words(
    "Linear Bilinear Embedding Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d "
    "ConvTranspose3d BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm MultiheadAttention LSTM GRU"
)
"""Layers that own a weight, and whose first arguments are ints."""

MODULE_ATTRIBUTES = words(
    "training type float double half to train eval apply forward buffers parameters modules "
    "children cpu cuda compile"
)
LAYER_ATTRIBUTES = words(
    "weight bias padding stride dilation groups kernel_size eps momentum p dim device dtype "
    "config graph code meta mode size inplace running_mean running_var"
)
"""Names that layers, captured graphs and common base classes use."""


def torch_name(dotted: str) -> str:
    """`name` for "torch.name" and "torch.nn.functional.name"; otherwise empty."""
    owner, _, name = dotted.rpartition(".")
    return name if owner in ("torch", "torch.nn.functional", "torch.linalg", "torch.fft") else ""


def layer_name(dotted: object) -> str:
    """`Name` for "torch.nn.Name"; otherwise empty."""
    owner, _, name = dotted.rpartition(".") if isinstance(dotted, str) else ("", "", "")
    return name if owner == "torch.nn" and name[:1].isupper() else ""


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
