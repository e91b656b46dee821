"""semilearn 0.3.2 from PyPI, made importable. It needs an old timm, so it runs in a process of its own."""

import subprocess
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock

import torch
from platformdirs import user_cache_path

FOLDER = user_cache_path("maskmatch-usb")
_PACKAGES = ("semilearn==0.3.2", "timm==0.6.13", "ruamel.yaml", "progress")
_UNUSED = ("aim", "wandb", "transformers", "torchaudio", "skimage")  # imported, but no image step calls them


class _Absent:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in _UNUSED else None

    def create_module(self, spec):
        return ModuleType(spec.name)

    def exec_module(self, module):
        def anything(name):
            if name.startswith("__"):
                raise AttributeError(name)
            return type(name, (), {})

        module.__getattr__ = anything


def activate(on_cuda):
    if not (FOLDER / "semilearn").exists():
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", FOLDER, *_PACKAGES]
        subprocess.run(command, check=True, stdout=sys.stderr)
    sys.path.insert(0, str(FOLDER))
    sys.meta_path.insert(0, _Absent())
    warnings.simplefilter("ignore")
    if not on_cuda:  # USB calls these whatever the device
        torch.Tensor.cuda = lambda self, *_, **__: self
        torch.cuda.synchronize = lambda *_: None
        torch.cuda.Event = lambda **_: MagicMock(elapsed_time=lambda _: 0.0)


def configuration(**settings):
    """USB's settings for images (config/usb_cv), with `settings` over them."""
    from semilearn.lighting import config

    config.get_port = lambda: 0  # one process needs none
    shared = {"optim": "AdamW", "uratio": 1, "ema_m": 0.0, "use_cat": True, "gpu": 0, "distributed": False}
    return config.get_config(shared | settings)
