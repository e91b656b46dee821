"""USB's side of against_usb.py: FreeMatch in its own training loop, loaders and hooks, as configured for EuroSAT."""

import json
import sys
import time

import peer
import torch

sys.path.append(f"{sys.path[0]}/..")
from common import peak_bytes


class Done(Exception):
    pass


def measure(data, size, batch, device, amp, warm, steps):
    peer.activate(device == "cuda")
    import semilearn

    settings = peer.configuration(
        algorithm="freematch", ent_loss_ratio=0.001, dataset="eurosat", data_dir=data, num_labels=20, num_workers=4,
        net=f"vit_{size}_patch2_32", batch_size=batch, lr=5e-5, amp=amp,
        epoch=200, num_train_iter=204800, num_warmup_iter=5120, num_eval_iter=2048, num_log_iter=512,
    )  # fmt: skip
    algorithm = semilearn.get_algorithm(settings, semilearn.get_net_builder(settings.net, False), None, None)
    algorithm.model.to(device), algorithm.ema_model.to(device)
    times, accepted = [], []

    class Stopwatch(semilearn.core.hooks.Hook):
        def after_train_step(self, algorithm):
            torch.cuda.synchronize()
            times.append(time.perf_counter())
            accepted.append(algorithm.log_dict["train/util_ratio"])
            if len(times) == warm + steps:
                raise Done

    algorithm.register_hook(Stopwatch(), None, "LOWEST")
    try:
        algorithm.train()
    except Done:
        seconds = (times[-1] - times[warm - 1]) / steps
    # Every view takes a forward and a backward pass: 257 tokens through 12 blocks.
    width = algorithm.model.embed_dim
    operations = 3 * batch * 3 * 12 * 257 * (24 * width**2 + 4 * 257 * width)
    return {
        "seconds": seconds,
        "accepted": sum(accepted[warm:]) / steps,
        "bytes": peak_bytes(device),
        "flop": operations,
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
