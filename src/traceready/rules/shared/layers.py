"""The function behind each layer that has no weights."""

from typing import NamedTuple


class Functional(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    """The layer's parameters in order, under the names that the function has for them."""
    extra: tuple[tuple[str, str], ...] = ()


def _table(text: str) -> dict[str, Functional]:
    rows = (line.split() for line in text.strip().split("\n"))
    return {layer: Functional(name, tuple(parameters)) for layer, name, *parameters in rows}


FUNCTIONALS = _table("""
    ReLU F.relu inplace
    ReLU6 F.relu6 inplace
    LeakyReLU F.leaky_relu negative_slope inplace
    ELU F.elu alpha inplace
    SELU F.selu inplace
    GELU F.gelu approximate
    SiLU F.silu inplace
    Mish F.mish inplace
    Hardswish F.hardswish inplace
    Hardsigmoid F.hardsigmoid inplace
    Hardtanh F.hardtanh min_val max_val inplace
    Softplus F.softplus beta threshold
    Softsign F.softsign
    Flatten torch.flatten start_dim end_dim
    Sigmoid torch.sigmoid
    Tanh torch.tanh
    LogSigmoid F.logsigmoid
    Softmax F.softmax dim
    LogSoftmax F.log_softmax dim
    Softmin F.softmin dim
    GLU F.glu dim
    Dropout F.dropout p inplace
    Dropout2d F.dropout2d p inplace
    Upsample F.interpolate size scale_factor mode align_corners recompute_scale_factor
    PixelShuffle F.pixel_shuffle upscale_factor
    Unfold F.unfold kernel_size dilation padding stride
    Fold F.fold output_size kernel_size dilation padding stride
    CosineSimilarity F.cosine_similarity dim eps
    PairwiseDistance F.pairwise_distance p eps keepdim
    MSELoss F.mse_loss size_average reduce reduction
    L1Loss F.l1_loss size_average reduce reduction
    SmoothL1Loss F.smooth_l1_loss size_average reduce reduction beta
    KLDivLoss F.kl_div size_average reduce reduction log_target
    BCELoss F.binary_cross_entropy weight size_average reduce reduction
    BCEWithLogitsLoss F.binary_cross_entropy_with_logits weight size_average reduce reduction
    NLLLoss F.nll_loss weight size_average ignore_index reduce reduction
    CrossEntropyLoss F.cross_entropy weight size_average ignore_index reduce reduction
""")
for _rank in "123":
    FUNCTIONALS |= _table(f"""
        AvgPool{_rank}d F.avg_pool{_rank}d kernel_size stride padding ceil_mode count_include_pad
        MaxPool{_rank}d F.max_pool{_rank}d kernel_size stride padding dilation return_indices
        AdaptiveAvgPool{_rank}d F.adaptive_avg_pool{_rank}d output_size
        AdaptiveMaxPool{_rank}d F.adaptive_max_pool{_rank}d output_size return_indices
    """)
    for _layer, _mode in (
        ("Zero", "constant"),
        ("Reflection", "reflect"),
        ("Replication", "replicate"),
    ):
        FUNCTIONALS[f"{_layer}Pad{_rank}d"] = Functional(
            "F.pad", ("padding",), (("mode", repr(_mode)),)
        )
    FUNCTIONALS[f"ConstantPad{_rank}d"] = Functional("F.pad", ("padding", "value"))
FUNCTIONALS["UpsamplingNearest2d"] = Functional("F.interpolate", ("size", "scale_factor"))
FUNCTIONALS["UpsamplingBilinear2d"] = Functional(
    "F.interpolate", ("size", "scale_factor"), (("mode", "'bilinear'"), ("align_corners", "True"))
)
