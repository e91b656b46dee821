"""USB's side of record_usb.py: its own algorithms, optimizer and hooks, on the weights and batches in a file.

python benchmarks/usb/losses.py CASES.pt OUT.json
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import peer
import torch
from scipy.stats import beta

# From config/usb_cv. These, and not our defaults, decide what USB does.
CONFIGURED = {
    "pimodel": {"ulb_loss_ratio": 10},
    "meanteacher": {"ulb_loss_ratio": 50},
    "mixmatch": {"ulb_loss_ratio": 10, "unsup_warm_up": 0.4},
    "remixmatch": {"ulb_loss_ratio": 1.5},
    "comatch": {"T": 0.2, "proj_size": 64},
    "simmatch": {"T": 0.2},
    "freematch": {"ent_loss_ratio": 0.001},
    "defixmatch": {"ulb_loss_ratio": 0.5},
}
SETTINGS = {
    "threshold": "p_cutoff", "momentum": "ema_p", "ema": "ema_m", "window": "da_len", "queue": "queue_batch",
    "graph_threshold": "contrast_p_cutoff", "shrink": "gamma", "floor": "rho_min", "radius": "vat_eps",
}  # fmt: skip
HEADS = {
    "remixmatch": {"rotation.0": "rot_classifier"},
    "crmatch": {"rotation": "rot_classifier", "projection.0": "ds_classifier"},
    "comatch": {"projection": "mlp_proj"},
    "simmatch": {"projection": "mlp_proj"},
}
LOGGED = {
    "total_loss": "loss", "sup_loss": "loss_supervised", "unsup_loss": "loss_unsupervised",
    "anti_unsup_loss": "loss_bias", "util_ratio": "accepted",
}  # fmt: skip


def build(name, case):
    from semilearn.algorithms import name2alg
    from semilearn.nets.vit.vit import VisionTransformer

    class Algorithm(name2alg[name]):
        def set_dataset(self):
            return {"train_lb": SimpleNamespace(targets=case["labels"].tolist())}

        def set_data_loader(self):
            return None

    def network(num_classes, **_):
        return VisionTransformer(12, 4, num_classes=num_classes, embed_dim=64, depth=6, num_heads=2, mlp_ratio=3)

    changed = {SETTINGS[key]: value for key, value in case["changed"].items() if key in SETTINGS}
    common = {"algorithm": name, "dataset": "eurosat", "net": "vit", "num_classes": 3, "weight_decay": 0.0}
    algorithm = Algorithm(peer.configuration(**common | case["run"] | CONFIGURED.get(name, {}) | changed), network)
    names = {"classifier.backbone.": "backbone." * (name in HEADS)} | HEADS.get(name, {})
    weights = {
        new + key[len(old) :]: w
        for key, w in case["weights"].items()
        for old, new in names.items()
        if key.startswith(old)
    }
    algorithm.model.load_state_dict(weights)
    return algorithm


def amend(name, algorithm, case):
    """Our deliberate differences, which docs/methods.md lists."""
    if name == "uda":
        hook = algorithm.hooks_dict["PseudoLabelingHook"]
        targets = hook.gen_ulb_targets
        hook.gen_ulb_targets = lambda owner, logits, T, **_: targets(owner, logits.log(), False, T)
    if name == "dash":
        algorithm.rho_init = case["dash_start"]
    if name == "vat":
        loss = algorithm.vat_loss
        algorithm.vat_loss = lambda *arguments, eps: loss(*arguments, xi=eps, eps=eps)
    if name == "simmatch":
        algorithm.mem_bank.zero_()
        update, normalize = algorithm.update_bank, torch.nn.functional.normalize

        def by_feature(*arguments):
            with patch("torch.nn.functional.normalize", lambda bank: normalize(bank, dim=0)):
                update(*arguments)

        algorithm.update_bank = by_feature
    if name == "remixmatch":  # USB has no setting for it
        algorithm.hooks_dict["DistAlignHook"].m = case["changed"]["momentum"]


def inputs(name, batch, case):
    views = {key: (x - case["mean"]) / case["std"] for key, x in batch.items() if x.ndim == 4}
    given = {
        "x_lb": views["labeled"], "y_lb": batch["labels"], "x_lb_s": views.get("distorted"),
        "idx_lb": batch["labeled_index"], "idx_ulb": batch["unlabeled_index"],
        "x_ulb_w": views.get("weak"), "x_ulb_s": views.get("strong", views.get("second")),
        "x_ulb_s_0": views.get("strong"), "x_ulb_s_1": views.get("second"),
    }  # fmt: skip
    if name == "remixmatch":
        from torchvision.transforms.functional import rotate

        given["rot_v"] = (4 * batch["turns"]).long()
        given["x_ulb_s_0_rot"] = torch.stack(
            [rotate(x, 90 * int(n)) for x, n in zip(views["strong"], given["rot_v"], strict=True)]
        )
    if name == "crmatch":
        from semilearn.algorithms.crmatch.crmatch import rotate_img

        given["x_ulb_rot"] = torch.stack([rotate_img(x, 90 * n) for n in range(4) for x in views["upright"]])
        given["rot_v"] = torch.arange(4).repeat_interleave(len(views["upright"]))
    return given


def losses(name, case):
    algorithm = build(name, case)
    amend(name, algorithm, case)
    algorithm.model.train()
    algorithm.call_hook("before_run", "EMAHook")
    result = {}
    for algorithm.it, batch in enumerate(case["batches"]):
        algorithm.epoch = algorithm.it // algorithm.num_iter_per_epoch
        with (
            patch.object(np.random, "beta", lambda a, b, batch=batch: beta.ppf(float(batch["quantile"]), a, b)),
            patch.object(torch, "randperm", lambda _, batch=batch: batch["partner"].argsort()),
            patch.object(torch.Tensor, "normal_", lambda _, batch=batch: torch.special.ndtri(batch["noise"])),
        ):
            algorithm.out_dict, log = algorithm.train_step(**algorithm.process_batch(**inputs(name, batch, case)))
        for hook in ("ParamUpdateHook", "EMAHook"):
            algorithm.call_hook("after_train_step", hook)
        for theirs, ours in LOGGED.items():
            if f"train/{theirs}" in log:
                result.setdefault(ours, []).append(round(log[f"train/{theirs}"], 7))
    return result


if __name__ == "__main__":
    peer.activate(on_cuda=False)
    lines = [f'"{name}": {json.dumps(losses(name, case))}' for name, case in torch.load(sys.argv[1]).items()]
    Path(sys.argv[2]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
