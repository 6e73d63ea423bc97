"""A few seconds of what `make soak` does for ten minutes."""

import pytest
from helpers import assert_passes_in_child
from soak import SLACK, assert_flat, soak


@pytest.mark.large
def test_results_keep_their_bits_and_nothing_piles_up():
    # malloc's own heaps take longer than this to settle.
    slack = {name: most for name, most in SLACK.items() if name != "resident MiB"}
    assert_passes_in_child(lambda: assert_flat(soak(0, shapes=8, samples=4), slack))
