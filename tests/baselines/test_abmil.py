import pytest

from baselines.abmil import MODEL
from benchmarks.nn import pooling
from tests.baselines import flat
from tests.oracles import abmil as oracle


def test_parameter_count():
    assert flat.parameter_counts(MODEL) == (592_132, 594_184)


@pytest.mark.parametrize("lengths", [(1,), (2,), (7,), (300,), (5, 1, 40)])
def test_equals_oracle(lengths):
    flat.assert_matches_oracle(flat.jittered(MODEL), oracle, lengths)


@pytest.mark.parametrize("recompute_above", [0, 1000])
def test_slides_may_straddle_chunks(monkeypatch, recompute_above):
    monkeypatch.setattr(pooling, "CHUNK_PATCHES", 16)
    monkeypatch.setattr(pooling, "RECOMPUTE_ABOVE_PATCHES", recompute_above)
    network = flat.jittered(MODEL)
    flat.assert_matches_oracle(network, oracle, (16, 3, 50, 1))
    flat.assert_attention_matches_oracle(network, oracle, (16, 3, 50, 1))


def test_bfloat16():
    flat.assert_bfloat16_keeps_the_gradient(flat.build(MODEL), (3, 200))
