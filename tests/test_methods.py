from copy import deepcopy

import equations
import pytest
import torch
from helpers import random_batch, tiny_classifier
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from maskmatch_cli.augment.mixup import partners
from maskmatch_cli.methods import build_method
from maskmatch_cli.recipe.methods import METHODS


def method_of(name, model="test_vit", drop_path=0.0, drop_rows=False, **settings):
    if "momentum" in METHODS[name].model_fields:
        settings = {"momentum": 0.9} | settings
    classifier = tiny_classifier(model, drop_path=drop_path)
    classifier.drop_rows = drop_rows
    return build_method(classifier, METHODS[name](**settings)).double()


def gradients(method, loss):
    return torch.autograd.grad(loss, list(method.parameters()), materialize_grads=True)


def accept(method, batch, count):
    """Sets the thresholds so that this batch has `count` accepted images."""
    with torch.no_grad():
        probabilities = method.classifier(batch["weak"]).softmax(1)
    if not hasattr(method, "thresholds"):
        method.settings.threshold = float(probabilities.amax(1).topk(count).values[-1]) if count else 1.0
        return
    state = method.thresholds
    nu = state.by_class.lerp(probabilities.mean(0), 1 - state.momentum)
    passes_up_to = (probabilities.amax(1) / (nu / nu.max())[probabilities.argmax(1)]).sort(descending=True).values
    tau = torch.tensor([2.0, *passes_up_to, 0.0])[count : count + 2].mean()
    state.overall.fill_((tau - (1 - state.momentum) * probabilities.amax(1).mean()) / state.momentum)


@pytest.mark.parametrize("drop_rows", [False, True])
@pytest.mark.parametrize(
    ("labeled", "accepted", "model", "normalize"),
    [
        (3, 0, "test_vit", False),
        (3, 1, "test_vit", True),
        (3, 5, "test_vit", False),
        (1, 0, "test_vit", True),  # a set of one
        (1, 1, "test_vit", False),
        (2, 3, "test_vit2", True),  # a register token, no class token, layer scale
    ],
)
def test_maskmatch_follows_the_equations(labeled, accepted, model, normalize, drop_rows):
    method = method_of("maskmatch", model, drop_rows=drop_rows, normalize_pixels=normalize, lambda_u=0.7)
    batch = random_batch(method, labeled)
    accept(method, batch, accepted)
    state = method.thresholds
    total, terms, _, _, by_class, mask = equations.maskmatch(
        method, batch, state.overall.clone(), state.by_class.clone()
    )
    loss, statistics = method(batch)

    assert sum(mask) == accepted
    assert_close(loss, total, rtol=1e-10, atol=1e-12)
    assert_close({name: statistics[name] for name in terms}, terms, rtol=1e-10, atol=1e-12)
    assert_close(statistics["class_threshold"], torch.stack(by_class), rtol=1e-12, atol=0)
    assert_close(gradients(method, loss), gradients(method, total), rtol=1e-8, atol=1e-11)
    assert statistics["utilization_actual"] == 1
    assert statistics["utilization_theoretical"].item() == pytest.approx(1 + 2 * accepted / 5)


@pytest.mark.parametrize(("initial", "start"), [("one", 1.0), ("uniform", 1 / 3)])
def test_thresholds_over_several_steps(initial, start):
    method = method_of("maskmatch", initial_threshold=initial, momentum=0.5)
    tau, nu = start, [start] * 3
    for seed in range(4):
        batch = random_batch(method, seed=seed)
        guesses = [equations.probabilities(method.classifier, image).detach() for image in batch["weak"]]
        tau, nu, by_class = equations.thresholds(tau, nu, guesses, 0.5)
        assert_close(method(batch).statistics["class_threshold"], torch.stack(by_class), rtol=1e-7, atol=0)


@pytest.mark.parametrize("accepted", [0, 1, 3, 5])
@pytest.mark.parametrize("name", ["maskmatch", "freematch", "fixmatch"])
def test_dropping_rows_changes_nothing(name, accepted):
    fixed = method_of(name, drop_path=0.5)
    batch = random_batch(fixed)
    accept(fixed, batch, accepted)
    dropping = deepcopy(fixed)
    dropping.classifier.drop_rows = True
    expected, actual = fixed(batch), dropping(batch)
    assert expected.statistics["accepted"].item() == pytest.approx(accepted / 5)
    assert_close(actual.statistics, expected.statistics)
    assert_close(gradients(dropping, actual.loss), gradients(fixed, expected.loss))


@pytest.mark.parametrize("name", METHODS)
def test_a_step_reads_nothing_from_the_device(name):
    method = method_of(name, drop_path=0.2).float()
    batch = {key: tensor.to("meta") for key, tensor in random_batch(method, dtype=torch.float32).items()}
    method.to("meta")(batch).loss.backward()
    assert all(parameter.grad.is_meta for parameter in method.parameters())


@pytest.mark.parametrize("name", METHODS)
def test_every_weight_gets_a_gradient_under_autocast(name):
    method = method_of(name).float()
    with torch.autocast("cpu", torch.bfloat16):
        loss = method(random_batch(method, dtype=torch.float32)).loss
    assert loss.dtype == torch.float32
    assert all(gradient.abs().sum() > 0 for gradient in gradients(method, loss))


def test_the_encoder_cannot_see_masked_pixels():
    method = method_of("maskmatch")
    net, batch = method.classifier, random_batch(method)
    images = batch["weak"]
    masked, visible = method.mae.split(batch["mask"][:5])

    def encoded_with_noise_in(patches):
        changed = images.clone()
        for image, numbers in zip(changed, patches.tolist(), strict=True):
            for y, x in (divmod(number, 3) for number in numbers):
                image[:, 4 * y : 4 * y + 4, 4 * x : 4 * x + 4] = torch.rand(3, 4, 4)
        return net.encode(net.patches(changed), visible)

    clean = net.encode(net.patches(images), visible)
    assert torch.equal(encoded_with_noise_in(masked), clean)
    assert not torch.allclose(encoded_with_noise_in(visible[:, :1]), clean)


def test_freematch_and_fixmatch_losses():
    for name in ("freematch", "fixmatch"):
        method = method_of(name)
        batch = random_batch(method, unlabeled=12)
        accept(method, batch, 7)
        statistics = method(batch).statistics
        weak, strong = (method.classifier(batch[view]).softmax(1) for view in ("weak", "strong"))
        kept = weak.amax(1) >= statistics["class_threshold"][weak.argmax(1)]
        assert_close(statistics["loss_unsupervised"], -strong[kept, weak.argmax(1)[kept]].log().sum() / 12)
        assert statistics["utilization_actual"].item() == pytest.approx(7 / 12)
        if name == "freematch":
            histogram = 0.9 / 3 + 0.1 * weak.argmax(1).bincount(minlength=3) / 12
            p = method.thresholds.by_class / histogram
            q = (strong[kept].mean(0) / strong[kept].argmax(1).bincount(minlength=3)).nan_to_num(posinf=0)
            assert_close(
                statistics["loss_fairness"], (p / p.sum() * (q / q.sum() + 1e-12).log()).sum(), rtol=1e-6, atol=1e-6
            )


@given(st.lists(st.booleans(), min_size=2, max_size=12).filter(lambda members: sum(members) > 1))
def test_partners_are_the_other_members_equally_often(members):
    rows = [row for row, member in enumerate(members) if member]
    draws = (torch.arange(len(rows) - 1) + 0.5) / (len(rows) - 1)
    chosen = torch.stack([partners(torch.tensor(members), draw.expand(len(members))) for draw in draws])
    for row in rows:
        assert sorted(chosen[:, row].tolist()) == [other for other in rows if other != row]
