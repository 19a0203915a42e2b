"""Tasks, batches and the oracle comparison for the networks that predict both levels at once."""

import torch

from benchmarks.bags import Bags, Batch
from benchmarks.contract import Task
from benchmarks.data.demo import TAXONOMY
from benchmarks.recipe import Progress
from splits.cohort import Wording
from splits.taxonomy import Taxonomy

ONE_PARENT = Taxonomy(children={"all": ("a", "b", "c")})
ONLY_CHILD = Taxonomy(children={"single": ("a",), "pair": ("b", "c")})
MIDWAY = Progress("main", 3, 10, 0, 1)


def make_task(width=13, taxonomy=TAXONOMY, counts=None, wording=None, **pretrained):
    counts = dict.fromkeys(taxonomy.fine, 4) if counts is None else counts
    return Task(taxonomy, width, wording or Wording(), counts, pretrained)


def make_network(model, task, **settings):
    torch.manual_seed(0)
    return model.network(task, model.settings(**settings))


def make_batch(task, lengths, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    features = torch.randn(sum(lengths), task.feature_dim, generator=generator, dtype=dtype)
    fine = [2 * i % len(task.taxonomy.fine) for i in range(len(lengths))]
    labels = {"coarse": [task.taxonomy.parents[i] for i in fine], "fine": fine}
    return Batch(Bags(features, tuple(lengths)), labels)


def trained_parameters(network):
    return network.stages()[0].parameters


def parameter_count(network):
    return sum(parameter.numel() for parameter in trained_parameters(network))


def assert_equals_oracle(network, oracle, lengths):
    """Logits, predictions, the loss and every gradient, in float64."""
    parameters = trained_parameters(network.double())
    with torch.no_grad():
        for parameter in parameters:  # a bias that starts at zero would hide its own misuse
            parameter.add_(0.05 * torch.randn_like(parameter))
    batch = make_batch(network.task, lengths, torch.float64)
    fast, plain = network.loss(batch, MIDWAY)["total"], oracle.plain_loss(network, batch, MIDWAY)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (fast, plain)))
    network.eval()
    with torch.no_grad():
        bags = batch.bags
        torch.testing.assert_close(network.logits(bags), oracle.plain_logits(network, bags))
        assert network.predict(bags) == oracle.plain_predict(network, bags)
