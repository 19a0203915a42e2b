"""Registering a model is what gets it tested."""

import pytest

from benchmarks.registry import registry
from benchmarks.testing import check_learning, check_mechanics

MODELS = list(registry().entries)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def with_stand_ins(name, stand_in):
    return {key: str(stand_in(key)) for key in registry()[name].load().pretrained}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_mechanics(name, device, stand_in):
    check_mechanics(name, with_stand_ins(name, stand_in), device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [name for name in MODELS if name != "majority"])
def test_learns_the_planted_signal(name, device, stand_in):
    check_learning(name, with_stand_ins(name, stand_in), device)
