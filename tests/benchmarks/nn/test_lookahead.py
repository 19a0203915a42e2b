import copy

import pytest
import torch

from benchmarks.nn.lookahead import lookahead


def descend(optimizer, weight, steps):
    for _ in range(steps):
        weight.grad = weight.detach().cos()
        optimizer.step()


def test_averaging_starts_at_step_twelve_and_follows_the_groups_rate():
    weight = torch.zeros((), requires_grad=True)
    optimizer = lookahead(torch.optim.SGD([weight], lr=100.0))
    optimizer.param_groups[0]["lr"] = 1.0
    weight.grad = -torch.ones(())
    path = []
    for _ in range(18):
        optimizer.step()
        path.append(weight.item())
    assert path == [*range(1, 12), 9, 10, 11, 12, 13, 14, 12]


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RAdam])
@pytest.mark.parametrize("stop", [3, 6, 14])
def test_state_alone_resumes(kind, stop):
    weight = torch.linspace(-1, 1, 5).requires_grad_()
    optimizer = lookahead(kind([weight], lr=0.1))
    descend(optimizer, weight, stop)
    twin = weight.detach().clone().requires_grad_()
    resumed = lookahead(kind([twin], lr=0.1))
    resumed.state[twin] = copy.deepcopy(optimizer.state[weight])
    descend(optimizer, weight, 20)
    descend(resumed, twin, 20)
    assert torch.equal(weight, twin)
