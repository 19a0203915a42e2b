import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from baselines.mean_pool import MODEL, Standardise
from benchmarks.bags import Bags, Batch
from benchmarks.data.demo import TAXONOMY, demo_slides
from benchmarks.recipe import Progress
from benchmarks.training.trainer import Stepper
from tests.baselines import two_level as kit


def test_statistics_are_those_of_all_training_rows():
    rows = 5 + 3 * torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    standardise = Standardise(4)
    for part in rows.split([1, 30, 9]):
        standardise(part)
    standardise.eval()(100 * rows)
    expected = torch.tensor(StandardScaler().fit_transform(rows.numpy()))
    torch.testing.assert_close(standardise(rows), expected)


def test_a_constant_feature_is_ignored():
    rows = torch.stack([torch.tensor([0.0, 0.1]).repeat(n, 1).mean(0) for n in (1, 7, 333)])
    standardise = Standardise(2)
    standardise(rows)
    assert not standardise.eval()(rows + 1).any()


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0.0), (1e4, 1e5)])
def test_reaches_scikit_learns_optimum_at_any_scale(scale, shift):
    slides = [slide for slide in demo_slides(6) if slide.split == "train"]
    bags = [scale * torch.from_numpy(slide.features) + shift for slide in slides]
    fine = [slide.fine for slide in slides]
    labels = {"coarse": [TAXONOMY.parents[i] for i in fine], "fine": fine}
    batch = Batch(Bags.pack([bag.mean(0, keepdim=True) for bag in bags]), labels)
    counts = {label: fine.count(i) for i, label in enumerate(TAXONOMY.fine)}
    network = kit.make_network(MODEL, kit.make_task(6, counts=counts), lr=0.2)
    stepper = Stepper(network, network.stages()[0], torch.device("cpu"), "fp32")
    steps = 300
    for step in range(steps):
        stepper.step([batch], 1, Progress("main", step, steps, 0, 1))

    means = StandardScaler().fit_transform(batch.bags.features.double().numpy())
    for level, scores in network.eval().label_scores(Bags.pack(bags)).items():
        expected = LogisticRegression(tol=1e-8).fit(means, labels[level]).predict_proba(means)
        torch.testing.assert_close(
            scores.exp().double(), torch.tensor(expected), atol=0.005, rtol=0
        )
