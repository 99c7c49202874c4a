"""Whole published models, built small and with random weights, from `whole-requirements.txt`.

Each has a builder and its inputs. The first input is the example, and the others have other sizes.
"""

import importlib

import diffusers
import monai.networks.nets as monai_nets
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
import transformers
from torch import nn
from torchvision.models import detection, swin_transformer
from torchvision.models.detection.anchor_utils import AnchorGenerator


class Text(nn.Module):
    def __init__(self, model, has_decoder=False):
        super().__init__()
        self.model, self.has_decoder = model, has_decoder

    def forward(self, ids, mask):
        more = {"decoder_input_ids": ids} if self.has_decoder else {}
        return self.model(input_ids=ids, attention_mask=mask, **more)[0]


class Calls(nn.Module):
    def __init__(self, model, **fixed):
        super().__init__()
        self.model, self.fixed = model, fixed

    def forward(self, x):
        return self.model(x, **self.fixed)


def hf(kind, **config):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))


def tm(module, name, **options):
    return getattr(importlib.import_module(f"timm.models.{module}"), name)(num_classes=5, **options)


def sr(name, **options):
    return getattr(importlib.import_module(f"spandrel.architectures.{name}"), name)(**options)


def backbone():
    net = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU())
    net.out_channels = 8
    return net


def anchors():
    return AnchorGenerator(((16, 32),), ((1.0,),))


def tokens():
    def one(batch, length):
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, -2:] = 0
        return torch.randint(5, 90, (batch, length)), mask

    return lambda: [one(2, 12), one(3, 37), one(1, 7)]


def random(*shapes):
    return lambda: [(torch.rand(shape),) for shape in shapes]


IMAGES = random((2, 3, 64, 96), (3, 3, 128, 64), (1, 3, 100, 75))
ROUND = random((2, 3, 64, 96), (3, 3, 128, 64), (1, 3, 96, 160))
SMALL = random((2, 3, 16, 24), (3, 3, 32, 16), (1, 3, 21, 19))
SOUND = random((2, 800), (3, 2111), (1, 500))
ENC = {
    "vocab_size": 99,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "pad_token_id": 0,
}
DEC = dict(ENC, num_key_value_heads=1, use_cache=False, bos_token_id=1, eos_token_id=2)
S2S = {
    "vocab_size": 99,
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "use_cache": False,
}
T5 = {
    "vocab_size": 99,
    "d_model": 16,
    "d_kv": 8,
    "d_ff": 32,
    "num_layers": 2,
    "num_heads": 2,
    "use_cache": False,
}
VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 64,
    "patch_size": 16,
}
SWIN = {"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4, "patch_size": 4}
WAV = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": (8, 8),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 8),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
SR = {
    "img_size": 16,
    "embed_dim": 12,
    "depths": [2],
    "num_heads": [2],
    "window_size": 4,
    "upscale": 2,
}
DET = {"num_classes": 3, "min_size": 64, "max_size": 128}
PHOTO = random((1, 3, 60, 80), (1, 3, 120, 70), (1, 3, 50, 150))

FIRST = {
    "bert": (lambda: Text(hf("bert", **ENC)), tokens()),
    "llama_dynamic_rope": (
        lambda: Text(
            hf(
                "llama",
                **DEC,
                max_position_embeddings=16,
                rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4},
            )
        ),
        tokens(),
    ),
    "mixtral": (
        lambda: Text(hf("mixtral", **DEC, num_local_experts=4, experts_implementation="eager")),
        tokens(),
    ),
    "t5": (lambda: Text(hf("t5", **T5), True), tokens()),
    "longformer": (lambda: Text(hf("longformer", **ENC, attention_window=4)), tokens()),
    "pegasus_x": (
        lambda: Text(hf("pegasus_x", **S2S, block_size=4, num_global_tokens=2), True),
        tokens(),
    ),
    "mamba": (
        lambda: Text(
            hf(
                "mamba",
                vocab_size=99,
                hidden_size=16,
                state_size=4,
                num_hidden_layers=1,
                use_cache=False,
            )
        ),
        tokens(),
    ),
    "dinov2": (
        lambda: hf("dinov2", **VIT),
        random((2, 3, 64, 64), (3, 3, 64, 96), (1, 3, 128, 80)),
    ),
    "hf_swin": (lambda: hf("swin", **SWIN, image_size=64), IMAGES),
    "segformer": (
        lambda: hf(
            "segformer",
            num_encoder_blocks=2,
            depths=[1, 1],
            sr_ratios=[2, 1],
            hidden_sizes=[8, 16],
            patch_sizes=[7, 3],
            strides=[4, 2],
            num_attention_heads=[1, 2],
            mlp_ratios=[2, 2],
        ),
        IMAGES,
    ),
    "wav2vec2": (lambda: hf("wav2vec2", **WAV), SOUND),
    "wavlm": (lambda: hf("wavlm", **WAV), SOUND),
    "timm_vit": (
        lambda: tm(
            "vision_transformer",
            "VisionTransformer",
            img_size=64,
            patch_size=16,
            embed_dim=16,
            depth=1,
            num_heads=2,
            dynamic_img_size=True,
            dynamic_img_pad=True,
        ),
        random((2, 3, 64, 64), (3, 3, 128, 64), (1, 3, 100, 75)),
    ),
    "davit": (
        lambda: tm(
            "davit", "DaVit", depths=(1, 1), embed_dims=(8, 16), num_heads=(2, 2), window_size=4
        ),
        IMAGES,
    ),
    "tf_mobilenet": (
        lambda: timm.create_model("tf_mobilenetv3_small_minimal_100", num_classes=5),
        IMAGES,
    ),
    "tv_swin": (
        lambda: torchvision.models.SwinTransformer(
            [4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=5
        ),
        IMAGES,
    ),
    "lraspp": (
        lambda: torchvision.models.segmentation.lraspp_mobilenet_v3_large(
            weights_backbone=None, num_classes=3
        ),
        IMAGES,
    ),
    "retinanet": (
        lambda: detection.RetinaNet(
            backbone(), anchor_generator=anchors(), score_thresh=0.005, topk_candidates=20, **DET
        ),
        PHOTO,
    ),
    "unet2d": (
        lambda: Calls(
            diffusers.UNet2DModel(
                block_out_channels=(8, 16),
                layers_per_block=1,
                norm_num_groups=4,
                down_block_types=("DownBlock2D", "AttnDownBlock2D"),
                up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            ),
            timestep=10,
        ),
        random((2, 3, 16, 24), (3, 3, 32, 16), (1, 3, 20, 12)),
    ),
    "monai_basic_unet": (
        lambda: monai_nets.BasicUNet(2, 3, 2, features=(4, 4, 4, 8, 8, 4)),
        IMAGES,
    ),
    "smp_unet": (
        lambda: smp.Unet(
            "resnet18", encoder_weights=None, encoder_depth=3, decoder_channels=(16, 8, 8)
        ),
        IMAGES,
    ),
    "swinir": (lambda: sr("SwinIR", **SR, upsampler="pixelshuffledirect"), SMALL),
    "hat": (lambda: sr("HAT", **SR, squeeze_factor=4, upsampler="pixelshuffle"), SMALL),
    "dat": (
        lambda: sr(
            "DAT",
            img_size=16,
            embed_dim=16,
            split_size=[2, 4],
            depth=[3],
            num_heads=[2],
            upsampler="pixelshuffledirect",
        ),
        SMALL,
    ),
}

WIDE = random((2, 3, 96, 128), (3, 3, 160, 96), (1, 3, 125, 107))
TILES = random((2, 3, 32, 48), (3, 3, 64, 32), (1, 3, 45, 37))
SQUARE = random((2, 3, 64, 64), (3, 3, 64, 96), (1, 3, 128, 80))
EVEN = random((2, 3, 64, 96), (3, 3, 128, 64), (1, 3, 104, 72))
WHOLE_WINDOWS = random((2, 3, 16, 24), (3, 3, 32, 16), (1, 3, 20, 12))
TIMM_SWIN = {
    "img_size": 64,
    "embed_dim": 8,
    "depths": (2, 1),
    "num_heads": (2, 2),
    "window_size": 4,
    "strict_img_size": False,
}
TWO_STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}

SECOND = {
    "tv_swin_v2": (
        lambda: torchvision.models.SwinTransformer(
            [4, 4],
            8,
            [2, 1],
            [2, 2],
            [4, 4],
            num_classes=5,
            block=swin_transformer.SwinTransformerBlockV2,
            downsample_layer=swin_transformer.PatchMergingV2,
        ),
        IMAGES,
    ),
    "hf_swinv2": (
        lambda: hf("swinv2", **SWIN, image_size=64, pretrained_window_sizes=[0, 0]),
        IMAGES,
    ),
    "focalnet": (
        lambda: hf(
            "focalnet",
            embed_dim=8,
            **TWO_STAGES,
            focal_levels=[2, 2],
            focal_windows=[3, 3],
            image_size=64,
        ),
        IMAGES,
    ),
    "hf_mobilenet_v2": (lambda: hf("mobilenet_v2", depth_multiplier=0.25), IMAGES),
    "bit": (
        lambda: hf(
            "bit",
            **TWO_STAGES,
            embedding_size=8,
            num_groups=2,
            global_padding="same",
            embedding_dynamic_padding=True,
        ),
        IMAGES,
    ),
    "hf_vit": (lambda: Calls(hf("vit", **VIT), interpolate_pos_encoding=True), SQUARE),
    "longt5": (
        lambda: Text(hf("longt5", **T5 | {"num_layers": 1}, local_radius=3), True),
        tokens(),
    ),
    "timm_swin": (
        lambda: tm("swin_transformer", "SwinTransformer", **TIMM_SWIN),
        EVEN,
    ),
    "twins": (
        lambda: tm(
            "twins",
            "Twins",
            img_size=64,
            embed_dims=(8, 16),
            num_heads=(1, 2),
            mlp_ratios=(2, 2),
            depths=(2, 1),
            sr_ratios=(2, 1),
            wss=(4, 4),
        ),
        IMAGES,
    ),
    "smp_pspnet": (
        lambda: smp.PSPNet("resnet18", encoder_weights=None, psp_out_channels=16),
        ROUND,
    ),
    "swin2sr": (lambda: sr("Swin2SR", **SR, upsampler="pixelshuffledirect"), SMALL),
    "nafnet": (
        lambda: sr("NAFNet", width=8, middle_blk_num=1, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
        SMALL,
    ),
    "safmn": (lambda: sr("SAFMN", dim=8, n_blocks=1, upscaling_factor=2), TILES),
    "monai_swin_unetr": (
        lambda: monai_nets.SwinUNETR(
            3, 2, feature_size=12, depths=(2, 1, 1, 1), window_size=4, spatial_dims=2
        ),
        ROUND,
    ),
}
"""Chosen for faults like those of the first. Both sets were used in development."""

UNSEEN = {
    "donut_swin": (lambda: hf("donut-swin", **SWIN, image_size=64), IMAGES),
    "maskformer_swin": (lambda: hf("maskformer-swin", **SWIN, image_size=64), IMAGES),
    "hf_swin2sr": (
        lambda: hf(
            "swin2sr", image_size=16, embed_dim=12, depths=[2], num_heads=[2], window_size=4
        ),
        WHOLE_WINDOWS,
    ),
    "hf_mobilenet_v1": (lambda: hf("mobilenet_v1", depth_multiplier=0.25), IMAGES),
    "mobilevit": (
        lambda: hf(
            "mobilevit", hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 7, num_attention_heads=2
        ),
        WIDE,
    ),
    "dinov2_registers": (lambda: hf("dinov2_with_registers", **VIT), SQUARE),
    "beit": (
        lambda: Calls(
            hf("beit", **VIT, use_absolute_position_embeddings=True), interpolate_pos_encoding=True
        ),
        SQUARE,
    ),
    "vitdet": (
        lambda: hf(
            "vitdet", **VIT, pretrain_image_size=64, window_size=3, window_block_indices=[0]
        ),
        SQUARE,
    ),
    "led": (lambda: Text(hf("led", **S2S, attention_window=4), True), tokens()),
    "sew": (lambda: hf("sew", **WAV, squeeze_factor=2), SOUND),
    "encodec": (
        lambda: nn.Sequential(
            *hf("encodec", hidden_size=8, num_filters=4, upsampling_ratios=[4, 2]).encoder.layers[
                :7
            ]
        ),
        random((2, 1, 800), (3, 1, 2111), (1, 1, 500)),
    ),
    "tf_efficientnet": (lambda: timm.create_model("tf_efficientnet_lite0", num_classes=5), IMAGES),
    "timm_swinv2": (
        lambda: tm("swin_transformer_v2", "SwinTransformerV2", **TIMM_SWIN),
        EVEN,
    ),
    "tiny_vit": (
        lambda: tm(
            "tiny_vit",
            "TinyVit",
            embed_dims=(8, 16, 16),
            depths=(1, 1, 1),
            num_heads=(2, 2, 2),
            window_sizes=(4, 4, 4),
        ),
        IMAGES,
    ),
    "scunet": (
        lambda: sr("SCUNet", config=[2, 1, 1, 1, 1, 1, 1], dim=64, input_resolution=256),
        IMAGES,
    ),
    "omnisr": (lambda: sr("OmniSR", num_feat=16, res_num=1, window_size=4, up_scale=2), TILES),
    "craft": (
        lambda: sr(
            "CRAFT",
            embed_dim=12,
            depths=[2],
            num_heads=[2],
            window_size=4,
            split_size_0=2,
            split_size_1=4,
            upscale=2,
        ),
        SMALL,
    ),
    "drct": (
        lambda: sr(
            "DRCT",
            img_size=16,
            embed_dim=12,
            depths=[2],
            num_heads=[2],
            window_size=4,
            upscale=2,
            gc=4,
            upsampler="pixelshuffle",
        ),
        WHOLE_WINDOWS,
    ),
    "monai_unet_3d": (
        lambda: monai_nets.BasicUNetPlusPlus(3, 1, 2, features=(4, 4, 4, 4, 4, 4)),
        random((2, 1, 32, 48, 32), (3, 1, 48, 32, 32), (1, 1, 37, 35, 34)),
    ),
}
"""First run when the work on the others was done. Three have been mended since."""

MODELS = FIRST | SECOND | UNSEEN
