"""SigLIP 2's text tower, from the weights that open_clip publishes."""

import re
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from maskmatch_cli.cache import cache_key, cached_arrays
from maskmatch_cli.console import progress
from maskmatch_cli.data.download import download
from maskmatch_cli.recipe.schema import SIGLIP, SIGLIP_FILES

_ADVICE = "Check the connection to huggingface.co, or set names.use=false."
_TOKENS, _WIDTH, _HEADS, _DEPTH = 64, 768, 12, 12
_LAYER_NAMES = {"self_attn": "attn", "linear1": "mlp.c_fc", "linear2": "mlp.c_proj", "norm1": "ln_1", "norm2": "ln_2"}


def plain_words(text: str) -> str:
    """Lower case, without punctuation, as SigLIP was trained. `SeaLake` and `sea_lake` both give "sea lake"."""
    return " ".join(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", text).lower().split())


class TextEncoder:
    """Each text's vector is cached, so the weights are read only for new ones."""

    def __init__(self) -> None:
        self._known: dict[str, Tensor] = {}

    def encode(self, texts: list[str]) -> Tensor:
        """Unit vectors [n, D]."""
        words = [plain_words(text) for text in texts]
        with progress("Reading class names", len(new := set(words) - self._known.keys())) as advance:
            for done, text in enumerate(new, 1):
                self._known[text] = self._cached(text)
                advance(done)
        return torch.stack([self._known[text] for text in words])

    def _cached(self, text: str) -> Tensor:
        arrays = cached_arrays("texts", cache_key(SIGLIP_FILES, text), lambda: {"vector": self._vector(text).numpy()})
        return torch.from_numpy(arrays["vector"])

    @torch.no_grad()
    def _vector(self, text: str) -> Tensor:
        *words, end = self._tokenizer.encode(text).ids
        tokens = ([*words[: _TOKENS - 1], end] + [0] * _TOKENS)[:_TOKENS]
        table = self._weights.get_slice("text.token_embedding.weight")  # 790 MB, of which a few rows are read
        x = torch.cat([table[token : token + 1] for token in tokens]) + self._tensor("positional_embedding")
        last = self._layers(x[None])[0, -1]
        last = F.layer_norm(last, [_WIDTH], self._tensor("ln_final.weight"), self._tensor("ln_final.bias"), 1e-6)
        return F.normalize(self._tensor("text_projection.weight") @ last + self._tensor("text_projection.bias"), dim=0)

    def _tensor(self, name: str) -> Tensor:
        return self._weights.get_tensor(f"text.{name}")

    @cached_property
    def _weights(self) -> Any:
        return safe_open(download(SIGLIP["weights"], advice=_ADVICE), "pt")

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(download(f"{SIGLIP_FILES}/tokenizer.json", advice=_ADVICE))).compile()

    @cached_property
    def _layers(self) -> nn.Module:
        layers = nn.Sequential()
        for index in range(_DEPTH):
            layer = nn.TransformerEncoderLayer(
                _WIDTH, _HEADS, 4 * _WIDTH, 0.0, _tanh_gelu, 1e-6, batch_first=True, norm_first=True, device="meta"
            )
            parts = {key: key.split(".", 1) for key in layer.state_dict()}
            prefix = f"transformer.resblocks.{index}"
            weights = {
                key: self._tensor(f"{prefix}.{_LAYER_NAMES[part]}.{rest}") for key, (part, rest) in parts.items()
            }
            layer.load_state_dict(weights, assign=True)
            layers.append(layer)
        return layers.eval()


def _tanh_gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")
