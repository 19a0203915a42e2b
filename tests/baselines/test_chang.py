import pytest
import torch
from pydantic import ValidationError

from baselines.chang import MODEL
from benchmarks.recipe import Progress
from tests.baselines import two_level as kit
from tests.oracles import chang as oracle


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("lengths", [(1, 2, 7), (300, 40, 5, 1)])
def test_equals_the_plain_form(lengths, training):
    network = kit.make_network(MODEL, kit.make_task(), dropout=0).train(training)
    kit.assert_equals_oracle(network, oracle, lengths)


def test_parameter_count():
    assert kit.parameter_count(kit.make_network(MODEL, kit.make_task(1024))) == 1_101_647


@pytest.mark.parametrize(("level", "half"), [("coarse", 0), ("fine", 1)])
def test_a_level_trains_only_its_own_half(level, half):
    network = kit.make_network(MODEL, kit.make_task())
    network.logits(kit.make_batch(network.task, (4, 6, 3)).bags)[level].square().sum().backward()
    halves = network.neck[1].weight.grad.chunk(2)
    assert halves[half].any()
    assert not halves[1 - half].any()


def test_published_recipe():
    network = kit.make_network(MODEL, kit.make_task())
    (stage,) = network.stages()
    head, backbone = stage.optimizer(stage.parameters).param_groups
    assert (head["lr"], backbone["lr"]) == pytest.approx((0.1, 0.01))
    assert set(backbone["params"]) == set(network.pool.parameters())
    assert len(head["params"]) + len(backbone["params"]) == len(stage.parameters)
    assert stage.schedule(Progress("main", 50, 100, 3, 4)) == pytest.approx(0.5)


def test_adam_is_the_alternative():
    (stage,) = kit.make_network(MODEL, kit.make_task(), optimizer="adam", lr=1e-4).stages()
    assert isinstance(stage.optimizer(stage.parameters), torch.optim.Adam)


def test_a_batch_of_one_is_refused():
    with pytest.raises(ValidationError, match="batch_size"):
        MODEL.settings(batch_size=1)
