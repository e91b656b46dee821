from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from helpers import photo_folder, sets

from maskmatch_cli.pool.graph import nearest
from maskmatch_cli.pool.head import fit_logistic_head


def blobs(sizes, noise, seed=0):
    """Unit vectors around one direction a class, the true classes, and two labels for each."""
    torch.manual_seed(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    vectors = F.normalize(torch.eye(16)[truth] + noise * torch.randn(len(truth), 16), dim=1)
    given = np.where(np.arange(len(truth)) - np.searchsorted(truth, truth) < 2, truth, -1)
    return vectors, truth, given


def test_approximate_neighbours_are_mostly_the_exact_ones():
    vectors, _, _ = blobs([300] * 16, 0.1)
    vectors[1] = vectors[0]
    (_, exact), (_, approximate) = nearest(vectors, 10), nearest(vectors, 10, exact_up_to=0)
    assert (exact != np.arange(len(exact))[:, None]).all() and exact[1, 0] == 0
    assert (approximate[:, :, None] == exact[:, None]).any(2).mean() > 0.9


def test_the_head_fits_features_of_any_scale():
    vectors, truth, given = blobs([30, 30, 30], 0.1)
    features = vectors * 50 + 400
    weight, bias = fit_logistic_head(features[given >= 0], torch.from_numpy(given[given >= 0]), 3)
    assert np.array_equal(F.linear(features, weight, bias).argmax(1), truth)


def test_a_method_that_cannot_use_the_model_is_refused_before_embedding(cli):
    cnn = sets({"model.name": "test_resnet", "model.patch_size": None})
    assert "method.lambda_mae" in cli("train", photo_folder(Path("p")), *cnn, code=2).err
    assert not Path(".cache/embeddings").exists()
