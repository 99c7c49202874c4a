"""The function behind each layer that has no weights."""

from typing import NamedTuple


class Functional(NamedTuple):
    name: str
    parameters: list[str]
    """The layer's parameters in order, under the names that the function has for them."""
    extra: list[list[str]]
    """The keywords and values that the layer implies, written `name=value` in the table."""


def _table(text: str) -> dict[str, Functional]:
    table = {}
    for layer, name, *words in map(str.split, text.strip().split("\n")):
        extra = [word.split("=") for word in words if "=" in word]
        table[layer] = Functional(name, [word for word in words if "=" not in word], extra)
    return table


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
    UpsamplingNearest2d F.interpolate size scale_factor
    UpsamplingBilinear2d F.interpolate size scale_factor mode='bilinear' align_corners=True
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
        ZeroPad{_rank}d F.pad padding mode='constant'
        ReflectionPad{_rank}d F.pad padding mode='reflect'
        ReplicationPad{_rank}d F.pad padding mode='replicate'
        ConstantPad{_rank}d F.pad padding value
    """)
