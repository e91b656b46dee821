"""Train an image classifier from a few labels and many unlabelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from maskmatch_cli.errors import RunFailed, UserError

if TYPE_CHECKING:
    from maskmatch_cli.inference.model import load
    from maskmatch_cli.workflows.predict import predict
    from maskmatch_cli.workflows.train import train

__version__ = "0.6.1"
__all__ = ["RunFailed", "UserError", "load", "predict", "train"]

_MODULES = {"load": "inference.model", "predict": "workflows.predict", "train": "workflows.train"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `maskmatch --help` never waits for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
