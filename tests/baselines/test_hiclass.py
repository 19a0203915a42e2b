import pytest

from baselines.hiclass import MODEL
from benchmarks.recipe import Progress
from tests.baselines import two_level as kit
from tests.oracles import hiclass as oracle


@pytest.mark.parametrize("lengths", [(1,), (1, 2, 7), (300, 40, 5, 1, 2, 3, 4)])
def test_equals_the_plain_form(lengths):
    kit.assert_equals_oracle(kit.make_network(MODEL, kit.make_task()).eval(), oracle, lengths)


@pytest.mark.parametrize("taxonomy", [kit.ONE_PARENT, kit.ONLY_CHILD])
def test_other_settings_and_narrow_taxonomies(taxonomy):
    weights = {"consistency_weight": 2, "distance_weight": 3, "group_weight": 0.5}
    task = kit.make_task(taxonomy=taxonomy)
    network = kit.make_network(MODEL, task, class_width=5, margin=0.3, **weights)
    kit.assert_equals_oracle(network.eval(), oracle, (3, 5, 1))


def test_parameter_count():
    assert kit.parameter_count(kit.make_network(MODEL, kit.make_task(1024))) == 952_203


def test_learning_rate_falls_to_a_tenth():
    (stage,) = kit.make_network(MODEL, kit.make_task()).stages()
    factors = [stage.schedule(Progress("main", epoch, 20, 0, 1)) for epoch in (0, 10, 20)]
    assert factors == pytest.approx([1, 0.55, 0.1])
