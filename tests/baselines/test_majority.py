import torch

from baselines.majority import MODEL
from tests.baselines import two_level as kit


def test_each_level_has_its_own_majority():
    task = kit.make_task(taxonomy=kit.ONLY_CHILD, counts={"a": 4, "b": 3, "c": 3})
    network, bags = kit.make_network(MODEL, task), kit.make_batch(task, (2, 5)).bags
    assert network.stages() == []
    assert network.predict(bags) == {"coarse": ["pair"] * 2, "fine": ["a"] * 2}


def test_scores_are_the_frequencies_and_finite_for_an_unseen_label():
    task = kit.make_task(taxonomy=kit.ONLY_CHILD, counts={"b": 1, "c": 3})
    scores = kit.make_network(MODEL, task).label_scores(kit.make_batch(task, (2,)).bags)
    torch.testing.assert_close(scores["coarse"].exp(), torch.tensor([[0.0, 1.0]]))
    torch.testing.assert_close(scores["fine"].exp(), torch.tensor([[0.0, 0.25, 0.75]]))
    assert all(level.isfinite().all() for level in scores.values())
