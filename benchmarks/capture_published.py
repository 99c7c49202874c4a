"""Published architectures from the pinned test packages, built small and with random weights."""

import shutil
import sys
from fnmatch import fnmatch
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from capture_grading import Arguments, Builder

from traceready import TracereadyError

PINS = {"timm": "0.4.12", "spandrel": "0.4.2"}


class Model(NamedTuple):
    module: str
    factory: str
    size: int
    """The height and width of the example."""
    options: dict[str, Any]


def _timm(file: str, factory: str, size: int, /, **options: Any) -> Model:
    return Model(f"timm.models.{file}", factory, size, options)


def _spandrel(architecture: str, size: int, /, **options: Any) -> Model:
    return Model(f"spandrel.architectures.{architecture}", architecture, size, options)


_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
_STAGES = {"depths": [2, 2], "num_heads": [2, 2]}
_RESTORER = {"img_size": 16, "embed_dim": 12, "window_size": 4, "depths": [2], "num_heads": [2]}

MODELS = [
    _timm("resnet", "resnet18", 32),
    _timm("mobilenetv3", "tf_mobilenetv3_small_075", 32),
    _timm("sknet", "skresnet18", 32),
    _timm("vision_transformer", "VisionTransformer", 32, **_VIT),
    _timm("cait", "Cait", 32, **_VIT),
    _timm("convit", "ConViT", 32, **_VIT | {"num_heads": 4}, local_up_to_layer=1),
    _timm("tnt", "TNT", 32, **_VIT, in_dim=8, in_num_head=2),
    _timm("mlp_mixer", "MlpMixer", 32, img_size=32, patch_size=8, num_blocks=2, embed_dim=16),
    _timm(
        "swin_transformer",
        "SwinTransformer",
        32,
        **_STAGES | {"img_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 4},
    ),
    _timm("twins", "Twins", 32, **_STAGES, embed_dims=[8, 16], sr_ratios=[2, 1], wss=[4, 4]),
    _timm("ghostnet", "ghostnet_050", 32),
    _timm(
        "pit",
        "PoolingVisionTransformer",
        32,
        img_size=32,
        patch_size=8,
        stride=4,
        mlp_ratio=2,
        base_dims=[8, 8],
        depth=[1, 1],
        heads=[2, 4],
    ),
    _spandrel("SwinIR", 16, **_RESTORER, upscale=2, upsampler="pixelshuffledirect"),
    _spandrel("Swin2SR", 16, **_RESTORER, upscale=2, upsampler="pixelshuffledirect"),
    _spandrel("HAT", 16, **_RESTORER, squeeze_factor=4, upscale=2, upsampler="pixelshuffle"),
    _spandrel("DAT", 16, img_size=16, embed_dim=32, depth=[2], num_heads=[2]),
    _spandrel("ESRGAN", 16, num_filters=8, num_blocks=1, scale=2),
    _spandrel("NAFNet", 16, width=8, enc_blk_nums=[1], dec_blk_nums=[1]),
    _spandrel("SAFMN", 16, dim=8, n_blocks=2),
    _spandrel("SPAN", 16, num_in_ch=3, num_out_ch=3, feature_channels=8),
]
_BY_NAME = {f"{model.module.partition('.')[0]}:{model.factory}": model for model in MODELS}


class Published:
    def __init__(self, only: str) -> None:
        self.groups = [name for name in _BY_NAME if fnmatch(name, only)]
        for package, version in PINS.items():
            if not find_spec(package) or metadata.version(package) != version:
                raise TracereadyError(f"this suite needs: pip install {package}=={version}")

    def copy_source(self, folder: Path) -> None:
        for package in {group.partition(":")[0] for group in self.groups}:
            source = metadata.distribution(package).locate_file(package)
            shutil.copytree(str(source), folder / package, ignore=shutil.ignore_patterns("*.pyc"))

    def is_changed(self, group: str, fixed: Path) -> bool:
        return True

    def models(self, group: str) -> dict[int, str]:
        return {0: group}

    def builder(self, group: str, number: int, fixed: Path | None) -> Builder:
        """Call this in a child process only: it decides which copy of the package is imported."""
        model = _BY_NAME[group]
        if fixed:
            sys.path.insert(0, str(fixed))
        return partial(getattr(import_module(model.module), model.factory), **model.options)

    def example(self, group: str, number: int) -> Arguments:
        size = _BY_NAME[group].size
        return (torch.rand(2, 3, size, size),)
