import json

import numpy as np
import pytest
from parity import FIXTURE, SETTINGS, our_steps

_ALL_COUNT = ("supervised", "fullysupervised", "pimodel", "meanteacher", "vat", "mixmatch", "remixmatch")


@pytest.mark.parametrize("name", SETTINGS)
def test_losses_follow_usb_step_by_step(name):
    ours, theirs = list(our_steps(name)), json.loads(FIXTURE.read_text())[name]
    for key, values in theirs.items():
        np.testing.assert_allclose([step[key] for step in ours], values, rtol=0, atol=1e-5, err_msg=key)

    late = ours[-8:]  # ramps have ended and memories are in use
    for term in (key for key in late[0] if key.startswith("loss_")):
        assert sum(abs(step[term]) > 1e-4 for step in late) >= 6, term
    assert name in _ALL_COUNT or sum(0 < step["accepted"] < 1 for step in late) >= 4
