"""Equations 1 to 9 of the paper, one image at a time in float64, on timm's own forward passes.

It shares weights and random draws with the product, and none of its code.
"""

import torch
from scipy.stats import beta


def scaled(net, image):
    return (image - net.mean) / net.std


def probabilities(net, image):
    return net.backbone(scaled(net, image)[None])[0].softmax(0)


def cross_entropy(target, predicted):
    return -sum(t * p.log() for t, p in zip(target, predicted, strict=True))


def one_hot(label, classes):
    return torch.tensor([float(c == label) for c in range(classes)], dtype=torch.float64)


def thresholds(tau, nu, guesses, momentum):
    tau = momentum * tau + (1 - momentum) * sum(max(p) for p in guesses) / len(guesses)  # 8
    nu = [momentum * v + (1 - momentum) * sum(p[c] for p in guesses) / len(guesses) for c, v in enumerate(nu)]  # 9
    return tau, nu, [v / max(nu) * tau for v in nu]  # 7


def reconstruction(net, decoder, image, draws, ratio, normalize):
    vit, size = net.backbone, net.patch_size
    image = scaled(net, image)
    corners = [(y, x) for y in range(0, image.shape[1], size) for x in range(0, image.shape[2], size)]
    masked = sorted(range(len(corners)), key=lambda k: draws[k])[: round(ratio * len(corners))]
    visible = [k for k in range(len(corners)) if k not in masked]
    prefix = vit.num_prefix_tokens
    tokens = vit._pos_embed(vit.patch_embed(image[None]))[:, [*range(prefix), *(prefix + k for k in visible)]]
    encoded = decoder.embed(vit.norm(vit.blocks(tokens)))[0]
    full = [decoder.mask_token if k in masked else encoded[prefix + visible.index(k)] for k in range(len(corners))]
    x = torch.cat([encoded[:prefix], torch.stack(full) + decoder.positions])[None]
    for block in decoder.blocks:
        x = block(x)
    predicted = decoder.pixels(decoder.norm(x))[0, prefix:]
    total = 0
    for k in masked:
        y, x = corners[k]
        patch = image[:, y : y + size, x : x + size].flatten()
        if normalize:
            patch = (patch - patch.mean()) / (patch.var() + 1e-6).sqrt()
        total += ((patch - predicted[k]) ** 2).mean()
    return total / len(masked)  # 4


def maskmatch(method, batch, tau, nu):
    """The loss terms, the new averages, the class thresholds and the accepted mask."""
    net, s, classes = method.classifier, method.settings, len(nu)
    labeled = [(x, one_hot(y, classes)) for x, y in zip(batch["labeled"], batch["labels"], strict=True)]
    supervised = sum(cross_entropy(y, probabilities(net, x)) for x, y in labeled) / len(labeled)  # 1

    guesses = [probabilities(net, u).detach() for u in batch["weak"]]
    tau, nu, by_class = thresholds(tau, nu, guesses, s.momentum)
    mask = [bool(max(p) > by_class[p.argmax()]) for p in guesses]
    hard = [one_hot(p.argmax(), classes) for p in guesses]
    strong = [cross_entropy(y, probabilities(net, u)) for y, u in zip(hard, batch["strong"], strict=True)]
    unsupervised = sum(m * loss for m, loss in zip(mask, strong, strict=True)) / len(mask)  # 2

    every = [*labeled, *zip(batch["weak"], hard, strict=True)]
    mae = sum(
        reconstruction(net, method.mae.decoder, x, draws, s.mask_ratio, s.normalize_pixels)
        for (x, _), draws in zip(every, batch["mask"], strict=True)
    ) / len(every)

    clean = [row for row, kept in enumerate([True] * len(labeled) + mask) if kept]
    sdt = torch.zeros((), dtype=torch.float64)
    for place, i in enumerate(clean if len(clean) > 1 else []):
        others = clean[place + 1 :] + clean[:place]
        j = others[int(batch["partner"][i] * len(others))]
        share = beta(0.5, 0.5).ppf(float(batch["share"][i]))
        share = max(share, 1 - share)
        image, target = (share * a + (1 - share) * b for a, b in zip(every[i], every[j], strict=True))  # 5
        sdt = sdt + cross_entropy(target, probabilities(net, image)) / len(clean)  # 6

    total = supervised + s.lambda_u * unsupervised + s.lambda_mae * mae + s.lambda_sdt * sdt  # 3
    terms = {"loss_supervised": supervised, "loss_unsupervised": unsupervised, "loss_mae": mae, "loss_sdt": sdt}
    return total, terms, tau, nu, by_class, mask
