"""The masked-autoencoder loss (equation 4)."""

import torch.nn.functional as F
from torch import Tensor, nn

from maskmatch_cli.errors import UserError
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.decoder import Decoder
from maskmatch_cli.models.vit import ViTClassifier
from maskmatch_cli.recipe.methods import MaskMatchSettings


class Reconstruction(nn.Module):
    def __init__(self, encoder: Classifier, settings: MaskMatchSettings) -> None:
        super().__init__()
        if not isinstance(encoder, ViTClassifier) or encoder.grid < 2:
            raise UserError(
                "method.lambda_mae: the MAE loss needs a plain ViT with at least 2 x 2 patches. "
                "Choose such a model.name and model.image_size, or set method.lambda_mae = 0."
            )
        self.decoder = Decoder(encoder, settings.decoder_depth, settings.decoder_width)
        self.normalize_pixels = settings.normalize_pixels
        self.patch_count = encoder.grid**2
        self.masked_count = min(max(round(self.patch_count * settings.mask_ratio), 1), self.patch_count - 1)

    def split(self, mask_draws: Tensor) -> tuple[Tensor, Tensor]:
        """Masked [B, M] and visible [B, V] patch numbers: the smallest draws [B, N] are masked."""
        order = mask_draws.argsort(dim=1, stable=True)
        return order[:, : self.masked_count], order[:, self.masked_count :]

    def forward(self, encoder: ViTClassifier, images: Tensor, mask_draws: Tensor, path_draws: Tensor) -> Tensor:
        masked, visible = self.split(mask_draws)
        patches = encoder.patches(images)  # [B, N, pixels]
        predicted = self.decoder(encoder.encode(patches, visible, path_draws), masked, visible)
        target = patches.gather(1, masked[..., None].expand(-1, -1, patches.shape[2]))
        if self.normalize_pixels:
            target = (target - target.mean(2, keepdim=True)) / (target.var(2, keepdim=True) + 1e-6).sqrt()
        return F.mse_loss(predicted.to(target.dtype), target)
