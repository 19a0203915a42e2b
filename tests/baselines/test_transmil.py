import pytest
import torch

from baselines.transmil import MODEL
from tests.baselines import flat
from tests.oracles import transmil as oracle


def test_parameter_count():
    assert flat.parameter_counts(MODEL) == (2_672_659, 2_674_711)


# With 16 landmarks, these have segments of 1 to 19 rows, and 0 to 14 segments of padding alone.
@pytest.mark.parametrize("lengths", [(1,), (2,), (7,), (16,), (24,), (81,), (280,), (5, 1, 40)])
def test_equals_oracle(lengths):
    flat.assert_matches_oracle(flat.jittered(MODEL, width=32), oracle, lengths)


def test_equals_oracle_on_both_sides_of_the_landmark_count():
    flat.assert_matches_oracle(flat.jittered(MODEL, width=24), oracle, (9, 10))


@pytest.mark.parametrize("sharpness", [1, 5])
def test_float32_inverse_is_accurate(sharpness):
    network = flat.build(MODEL, width=128)
    with torch.no_grad():
        for layer in (network.first, network.second):
            layer.query.weight.mul_(sharpness)
            layer.key.weight.mul_(sharpness)
    flat.assert_matches_oracle(network, oracle, (30, 200), tolerance=1e-4)


def test_attention_is_the_class_row_with_copies_counted_for_their_patch():
    network = flat.jittered(MODEL, width=32)
    bags = flat.random_batch(network, (22,)).bags
    _, fz, g = oracle.plain_second_layer(network, bags.features)
    row = (fz @ g).mean(0)[-26, -25:]
    expected = row[:22].index_add(0, torch.arange(3), row[22:])
    torch.testing.assert_close(network.attention(bags), expected / expected.sum())


def test_recipe_spares_vectors_from_decay_and_looks_ahead():
    network = flat.build(MODEL, width=32, lr=0.1, weight_decay=0.5)
    (stage,) = network.stages()
    optimizer = stage.optimizer(stage.parameters)
    before = [parameter.detach().clone() for parameter in stage.parameters]
    for parameter in stage.parameters:
        parameter.grad = torch.zeros_like(parameter)
    for _ in range(12):
        optimizer.step()
    shrunk = (0.95**6 + 0.95**12) / 2
    for old, new in zip(before, stage.parameters, strict=True):
        torch.testing.assert_close(new, old * (1 if old.dim() == 1 else shrunk))
    assert stage.accumulation == 2


def test_bfloat16():
    flat.assert_bfloat16_keeps_the_gradient(flat.build(MODEL, width=256), (3, 260))
