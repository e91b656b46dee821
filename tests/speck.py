"""A ViT so small that a whole stored run of it fits in the repository. Importing this tells timm of it."""

from timm.models import PretrainedCfg, register_model
from timm.models.vision_transformer import VisionTransformer

__all__ = []
default_cfgs = {"vit_speck": PretrainedCfg(fixed_input_size=True).to_dict()}


@register_model
def vit_speck(pretrained=False, img_size=None, patch_size=4, num_classes=0, in_chans=3, **_):
    model = VisionTransformer(img_size or 8, patch_size, in_chans, num_classes, embed_dim=16, depth=2, num_heads=1)
    model.pretrained_cfg = default_cfgs["vit_speck"]
    return model
