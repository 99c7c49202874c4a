"""A stand-in for one CUDA GPU, for a CUDA build of torch on a Linux machine that has none.

After `install()`, plain tensors can be on `cuda:0`. Their memory is the host's, and each CUDA
kernel is replaced by the CPU's. What it keeps of CUDA is the rules: devices do not mix, the GPU has
its own random generator, and a device-side assert makes every later call fail.

It has none of CUDA's numerics, and no cuDNN, fused attention, Triton, streams, pinned memory,
sparse or nested tensors, `torch.Generator("cuda")` or kernels of other packages. It accepts the
dtypes that the CPU does. An assert raises at once, where a GPU would raise at some later call.
"""

import contextlib
import ctypes
import functools
import re
import warnings
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import _C
from torch.utils._pytree import tree_map_only

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
aten, Key = torch.ops.aten, _C.DispatchKey

# The CPU's messages for the checks that CUDA makes inside a kernel.
_ASSERTS = re.compile(
    r"index -?\d+ is out of bounds|index out of range in self|out of DATA bounds|Target -?\d+ is"
    r"|tried to access index|idx >= 0|valid range|between 0 and 1|probability tensor contains"
    r"|invalid multinomial distribution|p_in >= 0|target out of range"
)
# These have no CUDA kernel of their own, but their shared one calls CUDA directly.
_ALSO_REPLACED = {"copy_", "_to_copy", "_convolution"}
_MAY_BE_ON_THE_CPU = {"indices": "index _index_put_impl_", "input_lengths": "_ctc_loss"}
_MAY_BE_ON_THE_CPU["target_lengths"] = "_ctc_loss"
_TAKE_CPU_SCALARS = {"fill_", "masked_fill_", "index_fill_", "_index_put_impl_", "floor_divide"}
_GUARD_REGISTRY = "_ZN3c104impl26device_guard_impl_registryE"
_GET_HOOKS = "_ZN2at6detail12getCUDAHooksEv"
_kept = []  # What torch points to without owning it.


class State:
    """What a test may ask about the device."""

    def __init__(self):
        self.poisoned = False
        self.peak = 0
        """The most bytes at a time. It is kept up only once it has been reset."""
        self.generator = torch.Generator()
        self._storages = weakref.WeakSet()

    @property
    def allocated(self):
        """The bytes on the device now."""
        return sum(storage.nbytes() for storage in self._storages)

    def reset(self):
        """Recover from a device-side assert, which on a GPU takes a new process."""
        self.poisoned = False

    def check(self):
        if self.poisoned:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")


state = State()


def _device_storage(host, is_new=True):
    storage = _C._construct_storage_from_data_pointer(host.data_ptr(), GPU, host.nbytes())
    storage.host = host
    if is_new:
        state._storages.add(storage)
        state.peak = max(state.peak, state.allocated) if state.peak else 0
    return storage


def _alias(tensor, storage):
    """A tensor that is laid out like `tensor`, over `storage` and so on its device."""
    layout = {"size": tensor.shape, "stride": tensor.stride(), "dtype": tensor.dtype}
    layout["storage_offset"] = tensor.storage_offset()
    if storage.device == CPU:
        alias = torch.empty(0, dtype=layout.pop("dtype")).set_(source=storage, **layout)
    else:
        alias = _C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)
    _C._set_conj(alias, tensor.is_conj())
    _C._set_neg(alias, tensor.is_neg())
    return alias


@contextlib.contextmanager
def _unobserved():
    """Hide a kernel's work from autograd, autocast, modes and the tracer, as C++ would."""
    tracing = _C._get_tracing_state()
    hidden = _C.DispatchKeySet(Key.AutocastCPU).add(Key.Python).add(Key.PythonTLSSnapshot)
    with (
        _C.DisableTorchFunction(),
        _C._ForceDispatchKeyGuard(_C.DispatchKeySet(Key.BackendSelect), hidden),
        _C._AutoDispatchBelowADInplaceOrView(),
    ):
        _C._set_tracing_state(None)
        try:
            yield
        finally:
            _C._set_tracing_state(tracing)


@contextlib.contextmanager
def _device_generator():
    before = torch.get_rng_state()
    torch.set_rng_state(state.generator.get_state())
    try:
        yield
    finally:
        state.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(before)


def _check_devices(op, name, arguments):
    takes_scalars = name in _TAKE_CPU_SCALARS or any(
        torch.Tag.pointwise in getattr(packet, overload).tags
        for packet in [getattr(aten, name.rstrip("_"), op.overloadpacket)]
        for overload in packet.overloads()
    )
    for argument, value in arguments:
        if name == "copy_" or name in _MAY_BE_ON_THE_CPU.get(argument.name, "").split():
            continue
        for tensor in value if isinstance(value, list) else [value]:
            if isinstance(tensor, torch.Tensor) and not tensor.is_cuda:
                if tensor.dim() or argument.is_write or not takes_scalars:
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, cuda:0 and {tensor.device}!"
                    )


def _run(op, *args, **kwargs):
    """The CUDA kernel of any operator: its CPU kernel, on the same memory."""
    name, schema = op._opname, op._schema.arguments
    arguments = [*zip(schema, args, strict=False)]
    arguments += [
        (argument, kwargs[argument.name]) for argument in schema if argument.name in kwargs
    ]
    _check_devices(op, name, arguments)
    given, storages = {}, {}

    def to_host(tensor):
        host = tensor
        if tensor.is_cuda:
            storage = tensor.untyped_storage()
            host, storages[storage.host] = _alias(tensor, storage.host), storage
        given[host] = tensor
        return host

    def to_device(host):
        if host in given:
            return given[host]
        memory = host.untyped_storage()
        if memory not in storages:
            storages[memory] = _device_storage(memory)
        return _alias(host, storages[memory])

    args, kwargs = tree_map_only(torch.Tensor, to_host, (args, kwargs))
    if "device" in kwargs:
        if kwargs["device"] and kwargs["device"].index:
            raise torch.AcceleratorError("CUDA error: invalid device ordinal")
        kwargs["device"] = CPU
    if any(str(a.type) == "Tensor" and isinstance(v, int | float) for a, v in arguments):
        op = op if _C._should_allow_numbers_as_tensors(name) else op.overloadpacket
    is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    try:
        with _device_generator() if is_random else contextlib.nullcontext():
            result = op(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        state.poisoned |= name == "_assert_async" or bool(_ASSERTS.search(str(error)))
        state.check()
        raise
    for memory, storage in storages.items():  # `resize_` and `out=` may have moved the memory.
        if memory.data_ptr() != storage.data_ptr():
            _follow(storage)
    for host, tensor in given.items():
        if tensor.is_cuda and (host.shape, host.stride()) != (tensor.shape, tensor.stride()):
            tensor.as_strided_(host.shape, host.stride(), host.storage_offset())
    return tree_map_only(torch.Tensor, to_device, result)


def _follow(storage):
    for memory in (torch.UntypedStorage(), storage.host):  # One side of a swap must be empty.
        _C.StorageBase._swap_data_ptr_(storage, _device_storage(memory))


def _set(op, tensor, *args, **kwargs):
    """`set_` touches no memory, so the CPU's kernel can have the tensor itself."""
    if not args:
        return tensor.set_(_device_storage(torch.UntypedStorage()))
    return op.redispatch(_C.DispatchKeySet(Key.CPU), tensor, *args, **kwargs)


def _to_copy(op, tensor, **options):
    """The usual copy, but blocking, as the other kind needs pinned memory."""
    return op.redispatch(_C.DispatchKeySet(Key.CPU), tensor, **options | {"non_blocking": False})


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def _gru_cell(_, inputs, hiddens, hx, input_bias=None, hidden_bias=None):
    ir, iz, new = _biased(inputs, input_bias).chunk(3, 1)
    hr, hz, hn = _biased(hiddens, hidden_bias).chunk(3, 1)
    r, z = (ir + hr).sigmoid(), (iz + hz).sigmoid()
    n = (new + r * hn).tanh()
    return n + z * (hx - n), torch.cat([r, z, n, hx, hn], 1)


def _gru_cell_backward(_, grad, saved, has_bias):
    r, z, n, hx, hn = saved.chunk(5, 1)
    dn = grad * (1 - z) * (1 - n * n)
    shared = [dn * hn * r * (1 - r), grad * (hx - n) * z * (1 - z)]
    gates = [torch.cat([*shared, last], 1) for last in (dn, dn * r)]
    return *gates, grad * z, *(gate.sum(0) if has_bias else None for gate in gates)


def _lstm_cell(_, inputs, hiddens, cx, input_bias=None, hidden_bias=None):
    i, f, g, o = (_biased(inputs, input_bias) + _biased(hiddens, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(_, dh, dc, cx, cy, saved, has_bias):
    i, f, g, o = saved.chunk(4, 1)
    dh, dc = (torch.zeros_like(cy) if grad is None else grad for grad in (dh, dc))
    dc = dc + dh * o * (1 - cy.tanh() ** 2)
    gates = [dc * g * i * (1 - i), dc * cx * f * (1 - f), dc * i * (1 - g * g)]
    gates = torch.cat([*gates, dh * cy.tanh() * o * (1 - o)], 1)
    return gates, dc * f, gates.sum(0) if has_bias else None


def _decomposed(op, *args):
    from torch._decomp import decomposition_table

    return decomposition_table[op](*args)


_KERNELS = {
    "set_": _set,
    "_to_copy": _to_copy,
    "_nested_tensor_from_mask_left_aligned": lambda *_: False,  # So no tensor is made nested.
    "_fused_rms_norm_backward": _decomposed,  # The CPU has no kernel for this or the rest.
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
}


def _kernel(op, /, *args, **kwargs):
    try:
        state.check()
        with _unobserved():
            return _KERNELS.get(op._opname, _run)(op, *args, **kwargs)
    except Exception as error:
        error.__traceback__ = error.__context__ = None  # A real kernel has no Python frames.
        raise


def _replace_kernels():
    library = torch.library.Library("aten", "IMPL")
    _kept.append(library)
    for full in _C._dispatch_get_all_op_names():
        space, name, overload = re.fullmatch(r"(.*)::([^.]*)\.?(.*)", full).groups()
        has_kernel = _C._dispatch_has_kernel_for_dispatch_key(full, "CUDA")
        if space == "aten" and (has_kernel or (name in _ALSO_REPLACED and not overload)):
            op = getattr(getattr(aten, name), overload or "default")
            if not op.is_view:
                library.impl(op, functools.partial(_kernel, op), "CUDA")


def _replace_driver_queries():
    """Keep torch's C++ device guard and hooks away from the driver. Python has no API here."""

    class Guard(_C._acc.DeviceGuard):  # It always names device 0 and its default stream.
        def type_(self):
            return kinds.CUDA

    folder = Path(torch.__file__).parent / "lib"
    c10, core = (ctypes.CDLL(str(folder / name)) for name in ("libc10.so", "libtorch_cpu.so"))
    # A guard in Python can be registered only for the spare device type, so move it from there.
    guard, kinds = Guard(), _C._autograd.DeviceType
    cuda, spare = int(kinds.CUDA), int(kinds.PrivateUse1)
    _C._acc.register_python_privateuseone_device_guard(guard)
    registry = (ctypes.c_void_p * (spare + 1)).in_dll(c10, _GUARD_REGISTRY)
    registry[cuda], registry[spare] = registry[spare], None
    # In a copy of the hooks' vtable, `isBuilt` answers for `hasPrimaryContext` and `init`.
    get_hooks = ctypes.CFUNCTYPE(ctypes.c_void_p)((_GET_HOOKS, core))
    methods = ctypes.c_void_p.from_address(get_hooks())
    table = (ctypes.c_void_p * 128).from_buffer_copy(ctypes.string_at(methods.value, 128 * 8))
    table[4] = table[5] = table[2]
    methods.value = ctypes.addressof(table)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((guard, table)))  # They must outlive Python.


def _new_storage(cls, *args, device=None, **kwargs):
    if device is not None and torch.device(device).type == "cuda":
        return _device_storage(torch.UntypedStorage(*args))
    return _C.StorageBase.__new__(cls, *args, **kwargs, **({"device": device} if device else {}))


def _slice(storage, index):
    if storage.device == CPU or not isinstance(index, slice):
        return _C.StorageBase.__getitem__(storage, index)
    part = _device_storage(storage.host[index], is_new=False)
    part.whole = storage
    return part


def _swap(first, second):
    _C.StorageBase._swap_data_ptr_(first, second)
    if first.device != CPU:
        first.host, second.host = second.host, first.host
        state._storages.add(first)


def _on_host(storage, name, *args):
    getattr(_C.StorageBase, name)(getattr(storage, "host", storage), *args)
    return storage


def install():
    """Give this process the device, for good. Call it before anything runs a backward pass."""
    if _kept:
        return
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        raise RuntimeError("simulated CUDA needs a CUDA build of torch, and no GPU")
    _replace_driver_queries()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _replace_kernels()
    answers = {
        "_cuda_init": None,
        "_cuda_getDeviceCount": 1,
        "_cuda_getDevice": 0,
        "_cuda_setDevice": None,
        "_cuda_emptyCache": None,
    }
    for name, answer in answers.items():
        setattr(_C, name, lambda *_, answer=answer: answer)
    # Dynamo refuses one function under two of these names.
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        setattr(_C, name, lambda *_: state.check())
    cuda = torch.cuda
    cuda._queued_calls.clear()
    cuda._exchange_device, cuda._maybe_exchange_device = (lambda _: 0), (lambda _: 0)
    cuda._get_device_properties = lambda _: SimpleNamespace(name="Simulated", major=8, minor=0)
    cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    cuda.current_stream = lambda device=None: torch.accelerator.current_stream()
    cuda.default_generators = (state.generator,)
    cuda.max_memory_allocated = lambda device=None: state.peak
    cuda.reset_peak_memory_stats = lambda device=None: setattr(state, "peak", state.allocated)
    cuda.memory_allocated = lambda device=None: state.allocated
    torch.UntypedStorage.__new__ = _new_storage
    torch.UntypedStorage.__getitem__, torch.UntypedStorage._swap_data_ptr_ = _slice, _swap
    for name in ("_write_file", "_set_from_file"):  # `pickle` uses these.
        setattr(torch.UntypedStorage, name, functools.partialmethod(_on_host, name))
    torch.backends.cudnn.enabled = False
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
