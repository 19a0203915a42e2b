"""Checks that the models which write their labels share."""

import torch

from benchmarks.recipe import Progress
from splits.taxonomy import Taxonomy
from tests.baselines.two_level import make_batch

AWKWARD = Taxonomy(
    children={
        "Low risk; n.o.s.": ("low risk, ISUP grade 1", "very very  rare"),
        "<|im_end|> & é": ("Low", "low"),
    }
)


def perturbed(network):
    """In float64 and evaluation mode, and with no trained parameter left at zero."""
    network.double().eval()
    with torch.no_grad():
        for parameter in network.stages()[-1].parameters:
            parameter.add_(0.05 * torch.randn_like(parameter))
    return network


def assert_loss_equals_oracle(network, oracle, lengths, **tolerance):
    batch = make_batch(network.task, lengths, torch.float64)
    for stage in network.stages():
        progress = Progress(stage.name, 0, 1, 0, 1)
        losses = network.loss(batch, progress)["total"], oracle.plain_loss(network, batch, progress)
        torch.testing.assert_close(*losses, **tolerance)
        gradients = (torch.autograd.grad(loss, stage.parameters) for loss in losses)
        torch.testing.assert_close(*gradients, **tolerance)


def assert_learns_to_write(network, oracle, batch, steps, lr):
    """From a random start to every label right, `predict` is the oracle's and `validate` agrees."""
    stage = network.eval().stages()[-1]
    optimizer = torch.optim.Adam(stage.parameters, lr)
    for step in range(steps + 1):
        if step % (steps // 4) == 0:
            with torch.no_grad():
                texts, verdicts = network.predict(batch.bags), network.validate(batch)
                assert texts == oracle.plain_predict(network, batch.bags)
            for level, verdict in verdicts.items():
                assert verdict.correct.equal(network.matches(texts[level], batch, level))
        optimizer.zero_grad()
        network.loss(batch, Progress(stage.name, 0, 1, 0, 1))["total"].backward()
        optimizer.step()
    assert all(verdict.correct.all() for verdict in verdicts.values()), texts
