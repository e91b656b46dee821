"""Classifiers from a recipe's `[model]` table, with pretrained weights or empty."""

from typing import Any

import timm
import torch
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor

from maskmatch_cli.data.download import download
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.errors import UserError, first_line, listing, suggestion
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.memory import Footprint, footprint
from maskmatch_cli.models.vit import ViTClassifier, is_plain_vit
from maskmatch_cli.recipe.schema import EncoderSettings


def published_config(name: str) -> Any:
    """timm's record of a model: its input size, normalisation and where its weights are."""
    if not timm.is_model(name):
        raise UserError(f"model.name: timm has no model '{name}'. {_nearest(name, timm.list_models())}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise UserError(f"model.name: timm has no weights '{name}'. {_nearest(name, tags)}") from None


def patch_size(settings: EncoderSettings) -> int:
    """What the image size must be a multiple of."""
    with torch.device("meta"):
        model = _create(settings, None, num_classes=0)
    return model.patch_embed.patch_size[0] if is_plain_vit(model) else 1


def in_whole_patches(size: int, patch: int) -> int:
    """`size` rounded down to a multiple of `patch`, and at least two patches."""
    return max(size // patch, 2) * patch


def depth_of(settings: EncoderSettings) -> int:
    """A plain ViT's number of blocks."""
    with torch.device("meta"):
        return len(_create(settings, None, num_classes=0).blocks)


def footprint_of(settings: EncoderSettings, image_size: int) -> Footprint:
    with torch.device("meta"):
        return footprint(_create(settings, image_size, num_classes=0), image_size)


def empty_classifier(settings: EncoderSettings, preprocessing: Preprocessing, classes: int) -> Classifier:
    """Randomly initialised. It needs no network and no weights file."""
    backbone = _create(settings, preprocessing.image_size, num_classes=classes, in_chans=preprocessing.channels)
    return _wrap(backbone, settings, preprocessing)


def stored_classifier(
    settings: EncoderSettings, preprocessing: Preprocessing, classes: int, weights: dict[str, Tensor]
) -> Classifier:
    """With a checkpoint's weights."""
    classifier = empty_classifier(settings, preprocessing, classes)
    try:
        classifier.backbone.load_state_dict(weights)
    except RuntimeError:
        raise UserError(
            f"The checkpoint's weights do not fit its model, {settings.name}. Restore it from a copy."
        ) from None
    return classifier


def pretrained_classifier(settings: EncoderSettings, preprocessing: Preprocessing, classes: int) -> Classifier:
    """With the recipe's weights, resampled to its image and patch size, under a new head."""
    from_hub = settings.pretrained and not settings.weights
    backbone = _create(settings, preprocessing.image_size, num_classes=0, pretrained=from_hub)
    if settings.weights:
        _load_weights(backbone, settings.weights)
    weights, as_published = backbone.state_dict(), preprocessing.rgb == [0, 1, 2] and preprocessing.channels == 3
    if not as_published:
        first = f"{'patch_embed.proj' if is_plain_vit(backbone) else backbone.pretrained_cfg.get('first_conv')}.weight"
        if first not in weights:
            raise UserError(f"model.name: {settings.name} takes RGB only. Choose a ViT, or three data.bands.")
        weights[first] = _for_bands(weights[first], preprocessing)
    if as_published and is_plain_vit(backbone):
        backbone.reset_classifier(classes)
    else:  # some models reset to another head than they are built with, which no checkpoint would then fit
        backbone = _create(settings, preprocessing.image_size, num_classes=classes, in_chans=preprocessing.channels)
        backbone.load_state_dict(weights, strict=False)
    return _wrap(backbone, settings, preprocessing)


def _create(settings: EncoderSettings, size: int | None, pretrained: bool = False, **arguments: Any) -> Any:
    config = published_config(settings.name)
    if pretrained and not config.has_weights:
        raise UserError(
            f"model.name: timm has no pretrained weights for {settings.name}. Choose another model, name a file in "
            "model.weights, or set model.pretrained = false."
        )
    if config.fixed_input_size:
        arguments["img_size"] = size
    try:
        model: Any = timm.create_model(settings.name, pretrained, patch_size=settings.patch_size, **arguments)
    except Exception as error:  # timm's models and the hub's client have many kinds of error
        if not pretrained or isinstance(error, TypeError):
            raise UserError(
                f"model: timm cannot build {settings.name} ({first_line(error)}). Change image_size or patch_size."
            ) from None
        raise UserError(
            f"model.name: could not get the weights of {settings.name} ({first_line(error)}). "
            f"{_hub_advice(error)}, or set model.weights to a local file."
        ) from None
    # A model that a user registered may have no timm config.
    if size and is_plain_vit(model) and not model.dynamic_img_size and model.patch_embed.img_size != (size, size):
        model.set_input_size((size, size))
    if not hasattr(model, "pretrained_cfg"):
        model.pretrained_cfg = config.to_dict() | {"architecture": settings.name}
    return model


def _hub_advice(error: BaseException | None) -> str:
    """By the HTTP status of `error`, or of what caused it."""
    while error and not hasattr(getattr(error, "response", None), "status_code"):
        error = error.__cause__
    status = error.response.status_code if error else None  # type: ignore[attr-defined]
    if status == 429:
        return "huggingface.co is limiting the rate of requests. Wait a few minutes or set HF_TOKEN"
    if status in (401, 403, 404):
        return "huggingface.co does not hand them out. If the model is gated, set HF_TOKEN. Choose another"
    return "Check the connection to huggingface.co"


def _wrap(backbone: Any, settings: EncoderSettings, preprocessing: Preprocessing) -> Classifier:
    drop_path = getattr(settings, "drop_path", 0.0)
    if not is_plain_vit(backbone):
        if drop_path:
            raise UserError(f"model.drop_path: {settings.name} is not a plain ViT. Set it to 0.")
        return Classifier(backbone, preprocessing.mean, preprocessing.std)
    size, patch = preprocessing.image_size, backbone.patch_embed.patch_size[0]
    if size % patch:
        raise UserError(
            f"model.image_size: {size} is not a multiple of {settings.name}'s patch size, {patch}. "
            f"Try {max(round(size / patch), 1) * patch}."
        )
    return ViTClassifier(backbone, preprocessing.mean, preprocessing.std, drop_path)


def _load_weights(backbone: Any, location: str) -> None:
    path = (
        download(location, advice="Download it yourself and set model.weights to the file.")
        if "://" in location
        else location
    )
    try:
        weights = timm.models.load_state_dict(str(path), weights_only=True)
        if is_plain_vit(backbone):
            weights = checkpoint_filter_fn(weights, backbone, antialias=False)
        missing, unused = backbone.load_state_dict(weights, strict=False)
    except Exception as error:  # whatever a foreign file makes torch raise
        raise UserError(
            f"model.weights: cannot use {location} ({first_line(error)}). "
            "Name a .pth or .safetensors file that holds this model's weights."
        ) from None
    # An unused block or layer scale means another architecture. A head or a pretraining decoder does not.
    misfits = [*missing, *(key for key in unused if key.startswith("blocks."))]
    if misfits:
        raise UserError(
            f"model.weights: {location} does not fit model.name. Choose the model that it was saved from. "
            f"These differ:{listing(misfits, 5)}"
        )


def _for_bands(weight: Tensor, preprocessing: Preprocessing) -> Tensor:
    """The RGB filters [D, 3, P, P] on the bands named as RGB. The other bands start at zero."""
    spread = weight.new_zeros(len(weight), preprocessing.channels, *weight.shape[2:])
    return spread.index_add(1, torch.tensor(preprocessing.rgb), weight)


def _nearest(name: str, choices: list[str]) -> str:
    hint = suggestion(name, choices)
    return hint if len(hint) < 300 else "timm.list_pretrained() lists the names."
