import math

import pytest
import torch

from baselines.clam_sb import MODEL, smooth_svm
from splits.taxonomy import Taxonomy
from tests.baselines import flat
from tests.oracles import clam_sb as oracle


def test_parameter_count():
    assert flat.parameter_counts(MODEL) == (792_330, 798_486)


@pytest.mark.parametrize("lengths", [(1,), (2,), (7,), (12,), (300,), (5, 1, 41)])
def test_equals_oracle(lengths):
    flat.assert_matches_oracle(flat.jittered(MODEL, width=64), oracle, lengths)


def test_equals_oracle_where_the_svm_is_a_hinge():
    network = flat.jittered(MODEL, width=64)
    with torch.no_grad():
        network.instance_heads.weight.mul_(30)
    flat.assert_matches_oracle(network, oracle, (30, 6))


def test_a_level_with_one_class():
    taxonomy = Taxonomy(children={"only": ("x", "y")})
    network = flat.jittered(MODEL, width=64, level="coarse", taxonomy=taxonomy)
    flat.assert_matches_oracle(network, oracle, (20,))


def test_smooth_svm_on_both_sides_of_its_threshold():
    losses = smooth_svm(torch.tensor([-7.0, 1.0, 6.9, 7.0], dtype=torch.float64))
    assert losses.tolist() == pytest.approx([8, math.log(2), math.log1p(math.exp(-5.9)), 0])


@pytest.mark.parametrize("level", ["coarse", "fine"])
def test_each_network_balances_its_own_level(level):
    assert [stage.balance for stage in flat.build(MODEL, level=level).stages()] == [level]


def test_attention():
    flat.assert_attention_matches_oracle(flat.jittered(MODEL, width=64), oracle, (1, 30))


def test_bfloat16():
    flat.assert_bfloat16_keeps_the_gradient(flat.build(MODEL), (3, 200))
