"""The masked-autoencoder loss (equation 4)."""

from functools import partial

import torch
from torch import Tensor, nn

from maskmatch_cli.devices import ranks
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.decoder import Decoder
from maskmatch_cli.models.vit import ViTClassifier
from maskmatch_cli.recipe.methods import MaskMatchSettings


class Reconstruction(nn.Module):
    def __init__(self, encoder: Classifier, settings: MaskMatchSettings, image_size: int) -> None:
        super().__init__()
        if not isinstance(encoder, ViTClassifier) or (grid := image_size // encoder.patch_size) < 2:
            raise UserError(
                "method.lambda_mae: the MAE loss needs a plain ViT with at least 2 x 2 patches. "
                "Choose such a model.name and model.image_size, or set method.lambda_mae = 0."
            )
        self.decoder = Decoder(encoder, grid, settings.decoder_depth, settings.decoder_width)
        self.normalize_pixels = settings.normalize_pixels
        self.patch_count = grid**2
        self.masked_count = min(max(round(self.patch_count * settings.mask_ratio), 1), self.patch_count - 1)

    def split(self, mask_draws: Tensor) -> tuple[Tensor, Tensor]:
        """Masked [B, M] and visible [B, V] patch numbers: the smallest draws [B, N] are masked."""
        order = mask_draws.argsort(dim=1, stable=True)
        return order[:, : self.masked_count], order[:, self.masked_count :]

    def forward(self, encoder: ViTClassifier, images: Tensor, mask: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the features [B, D] of the masked images."""
        rows = ranks.divided(partial(self._by_image, encoder), images, mask, path)
        return rows[:, 0].mean(), rows[:, 1:]

    @torch.no_grad()
    def pictures(self, encoder: Classifier, images: Tensor, draws: torch.Generator) -> dict[str, Tensor]:
        """The images with their masked patches grey, and with those patches as the decoder fills them in."""
        assert isinstance(encoder, ViTClassifier)
        masked, visible = self.split(torch.rand(len(images), self.patch_count, generator=draws).to(images.device))
        patches = encoder.patches(images)
        places = masked[..., None].expand(-1, -1, patches.shape[2])
        mean, deviation = self._moments(patches.gather(1, places))
        predicted = self.decoder(encoder.encode(patches, visible), masked, visible) * deviation + mean
        return {
            "masked": encoder.images(patches.scatter(1, places, 0)),
            "reconstructed": encoder.images(patches.scatter(1, places, predicted)).clamp(0, 1),
        }

    def _by_image(self, encoder: ViTClassifier, images: Tensor, mask_draws: Tensor, path_draws: Tensor) -> Tensor:
        """Each image's error, then its features: [B, 1 + D]."""
        masked, visible = self.split(mask_draws)
        patches = encoder.patches(images)  # [B, N, pixels]
        encoded = encoder.encode(patches, visible, path_draws)
        predicted = self.decoder(encoded, masked, visible, encoder.run_block)
        target = patches.gather(1, masked[..., None].expand(-1, -1, patches.shape[2]))
        mean, deviation = self._moments(target)
        errors = (predicted - (target - mean) / deviation).square().mean((1, 2))
        return torch.cat([errors[:, None], encoder.pool(encoded)], 1)

    def _moments(self, patches: Tensor) -> tuple[Tensor | float, Tensor | float]:
        if not self.normalize_pixels:
            return 0.0, 1.0
        return patches.mean(2, keepdim=True), (patches.var(2, keepdim=True) + 1e-6).sqrt()
