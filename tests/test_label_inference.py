"""Label inference on generated embeddings."""

import numpy as np
import pytest
import torch
from hypothesis import given as given_values
from hypothesis import settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from maskmatch_cli.data.image_table import CHOSEN
from maskmatch_cli.pool.estimate import SUSPECT_FROM, advice, error_interval, error_on_new_images, error_probabilities
from maskmatch_cli.pool.head import fit_ridge_head
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.label_inference import infer_labels
from maskmatch_cli.pool.predictors import Labels, ridge
from maskmatch_cli.pool.training_labels import training_labels


def index_of(descriptors):
    return PoolIndex.build(lambda positions: [descriptors[positions]], len(descriptors))


def blobs(sizes, noise, telling=slice(None)):
    """Six descriptors an image, of which the `telling` ones lie around one direction a class."""
    torch.manual_seed(0)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    descriptors = noise * torch.randn(len(truth), 6, 16)
    descriptors[:, telling] += torch.eye(16)[truth][:, None]
    return descriptors, truth


def drawn(truth, count, seed=0):
    """One label of each class, and random ones up to `count`."""
    order = np.random.default_rng(seed).permutation(len(truth))
    first = order[np.unique(truth[order], return_index=True)[1]]
    positions = np.concatenate([first, order[~np.isin(order, first)]])[:count]
    return Labels(positions, truth[positions], len(first))


def error(logits, truth):
    return (logits.argmax(1).numpy() != truth).mean()


def test_classes_that_cut_across_the_clusters_are_learnt_as_labels_are_added():
    descriptors, _ = blobs([150] * 8, 0.1)
    weak = torch.randn(1200)  # far too weak to decide who is whose neighbour
    descriptors[:, :, 15] = 0.06 * (weak + weak.sign() / 2)[:, None]
    truth, index, errors = (weak > 0).long().numpy(), index_of(descriptors), []
    for count in (8, 60, 400):
        inferred = infer_labels(index, drawn(truth, count))
        errors.append(error(fit_ridge_head(descriptors.flatten(1), inferred.logits, inferred.trusted).held_out, truth))
    assert errors[0] > 0.15 and errors[0] > errors[1] >= errors[2] and errors[2] < 0.02, errors


@pytest.mark.parametrize(("telling", "space"), [(0, "early"), (4, "texture"), (5, "final")])
def test_the_labels_find_the_descriptor_that_tells_the_classes(telling, space):
    descriptors, truth = blobs([300, 200, 100], 0.25, [telling])
    others = np.arange(6) != telling
    descriptors[:, others] += 2 * torch.eye(16)[torch.randint(8, 16, (600,))][:, None]  # clusters of no use
    inferred = infer_labels(index_of(descriptors), drawn(truth, 90))
    assert error(inferred.logits, truth) < 0.05 and max(inferred.weights, key=inferred.weights.get).endswith(space)


def test_one_label_a_class_is_enough_for_uneven_clusters():
    descriptors, truth = blobs([500, 150, 50], 0.25)
    inferred = infer_labels(index_of(descriptors), drawn(truth, 3))
    assert error(inferred.logits, truth) < 0.03 and not inferred.wrong.any()
    assert error_interval(0.1, inferred.given) is None and "every class" in advice(inferred, list("abc"))


def test_thousands_of_labels():
    descriptors, truth = blobs([1500, 1500, 1500], 0.7)
    inferred = infer_labels(index_of(descriptors), drawn(truth, 4000))
    low, high = error_interval(error_probabilities(inferred).mean(), inferred.given)
    assert low < 0.0125 < high < 0.025  # the Bayes error of these blobs


def test_wrong_labels_are_listed_and_outvoted():
    descriptors, truth = blobs([200] * 4, 0.4)
    index, labels = index_of(descriptors), drawn(truth, 120)
    assert (infer_labels(index, labels).wrong < SUSPECT_FROM).all()
    labels.values[-6:] = (labels.values[-6:] + 1) % 4
    inferred = infer_labels(index, labels)
    assert np.flatnonzero(inferred.wrong >= SUSPECT_FROM).tolist() == list(range(114, 120))
    assert np.array_equal(inferred.trusted.positions, labels.positions[:-6]) and error(inferred.logits, truth) < 0.01
    assert "look wrong" in advice(inferred, list("abcd"))


def test_a_class_that_the_features_cannot_see_keeps_its_labels():
    descriptors, truth = blobs([200] * 4, 0.3)
    labels = drawn(truth, 200)._replace(classes=5)
    labels.values[:4] = 4  # one from each cluster
    inferred = infer_labels(index_of(descriptors), labels)
    assert (inferred.wrong[:4] > 0.8).sum() > 2 and inferred.trusted.counts()[4] == 4


def test_the_interval_holds_the_error():
    descriptors, truth = blobs([300] * 4, 1.2)
    index, held = index_of(descriptors), 0
    for seed in range(10):
        inferred = infer_labels(index, drawn(truth, 120, seed))
        low, high = error_interval(error_probabilities(inferred).mean(), inferred.given)
        held += low <= error(inferred.logits, truth) <= high
    assert held >= 9


def test_hard_labels_that_were_picked_teach_and_leave_the_estimate_honest():
    """Over several draws: rounding decides which images are picked, and any one interval may miss."""
    descriptors, truth = blobs([300] * 4, 1.0)
    index, runs = index_of(descriptors), []
    for seed in range(8):
        before = inferred = infer_labels(index, drawn(truth, 40, seed))
        for _ in range(4):
            first, second = inferred.logits.topk(2).values.T
            closest, taken = np.argsort((first - second).numpy()), inferred.given.positions
            positions = np.append(taken, closest[~np.isin(closest, taken)][:20])
            chosen = np.where(np.arange(len(positions)) < 40, CHOSEN.index("random"), CHOSEN.index("picked"))
            inferred = infer_labels(index, Labels(positions, truth[positions], 4, None, chosen))
        estimate = error_on_new_images(inferred)
        unmarked = error_on_new_images(infer_labels(index, inferred.given._replace(chosen=None)))
        errors = error(before.logits, truth), error(inferred.logits, truth)
        runs.append((*errors, estimate, unmarked, *error_interval(estimate, inferred.given)))
    start, actual, estimate, unmarked, low, high = np.array(runs).T
    assert actual.mean() < start.mean() and ((low < actual) & (actual < high)).sum() >= 5
    assert abs(estimate - actual).mean() < abs(unmarked - actual).mean()


def test_confirming_the_surest_images_in_bulk_does_not_narrow_the_interval():
    descriptors, truth = blobs([300] * 4, 1.0)
    index, labels = index_of(descriptors), drawn(truth, 40)
    before = infer_labels(index, labels)
    surest = np.setdiff1d(np.argsort(-before.logits.softmax(1).amax(1).numpy())[:500], labels.positions)
    positions = np.append(labels.positions, surest)
    after = infer_labels(
        index, Labels(positions, truth[positions], 4, None, np.isin(positions, surest) * CHOSEN.index("bulk"))
    )
    low, high = error_interval(error_on_new_images(after), after.given)
    assert low < error(after.logits, truth) < high and high - low > 0.2
    assert error_interval(0.1, after.given.where(after.given.were("bulk"))) is None


@given_values(st.integers(12, 3000), st.floats(0, 1))
def test_the_interval_is_at_most_one_and_a_half_wilson_intervals(count, share):
    mistakes = round(share * count)
    wilson = binomtest(mistakes, count).proportion_ci(method="wilson")
    low, high = error_interval(mistakes / count, Labels(np.arange(count), np.arange(count) % 2, 2))
    assert 0 <= low <= wilson.low + 1e-4 and wilson.high - 1e-4 <= high <= 1
    assert high - low <= 1.5 * (wilson.high - wilson.low)


@pytest.mark.parametrize("groups", [np.arange(15), np.arange(15) // 3])
def test_held_out_scores_are_those_of_a_fit_without_that_label_and_its_group(groups):
    descriptors, truth = blobs([20] * 3, 0.8)
    vectors, labels = descriptors[:, 0], drawn(truth, 15)._replace(groups=groups)
    assert all(len(set(labels.folds(4)[groups == group])) == 1 for group in groups)
    held_out = ridge(vectors, labels, np.ones(15, bool), 0.1).held_out
    for left_out in range(15):
        refitted = ridge(vectors, labels, groups != groups[left_out], 0.1).pool[labels.positions[left_out]]
        assert torch.cosine_similarity(refitted.float(), held_out[left_out], 0) > 0.999


@pytest.mark.parametrize("count", [60, 300])  # fewer and more images than features
def test_the_ridge_head_takes_features_of_any_scale(count):
    descriptors, truth = blobs([count // 3] * 3, 0.3)
    features = 50 * descriptors.flatten(1) + 400
    inferred = infer_labels(index_of(descriptors), drawn(truth, 9))
    head = fit_ridge_head(features, inferred.logits, inferred.trusted)
    assert error(features @ head.weight.T + head.bias, truth) == 0 and error(head.held_out, truth) < 0.02


def test_given_labels_weigh_more_as_they_grow_and_unsure_inferred_ones_less():
    confidence = np.repeat([0.99, 0.55], 2000)
    probabilities = np.stack([confidence, 1 - confidence], 1)

    def chosen(count):
        labels = Labels(np.arange(count), np.arange(count) % 2, 2)
        return training_labels(probabilities, labels, 1.0, np.random.default_rng(0))

    few, some, many = ((chosen(count).positions < count).mean() for count in (4, 100, 1000))
    assert few == pytest.approx(0.05, abs=0.005) and 0.1 < some < 0.2 and many > 0.65
    assert (chosen(4).positions >= 2000).sum() == pytest.approx(0.55 * 2000, rel=0.1)
    assert (chosen(100).values[chosen(100).positions == 1] == 1).all()


@settings(max_examples=25)
@given_values(st.integers(2, 40), st.integers(2, 5), st.floats(0, 1), st.sampled_from([0.0, 1.0]), st.integers(0, 9))
def test_any_small_pool_gives_finite_answers(count, classes, share, noise, seed):
    torch.manual_seed(seed)
    descriptors, truth = noise * torch.randn(count, 3, 4), np.arange(count) % classes
    labels = drawn(truth, max(round(share * count), classes), seed)
    inferred = infer_labels(index_of(descriptors), labels)
    head = fit_ridge_head(descriptors.flatten(1), inferred.logits, inferred.trusted)
    assert head.weight.isfinite().all() and head.held_out.isfinite().all()
    assert 0 <= error_probabilities(inferred).mean() <= 1 and advice(inferred, list("abcde")[: labels.classes])
