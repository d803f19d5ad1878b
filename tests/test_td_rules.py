"""Each rule against numbers worked by hand, and against autograd of the paper's loss."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from dqn_cli.agent import targets
from dqn_cli.agent.choosing import Joint
from dqn_cli.agent.heads import make_head
from dqn_cli.engines.base import Device
from dqn_cli.engines.torch_device import TorchDevice
from dqn_cli.settings import Settings


@pytest.fixture(params=[Device(), TorchDevice("cpu")], ids=["numpy", "torch"])
def device(request):
    return request.param


@pytest.fixture
def array(device):
    return lambda values, dtype="f4": device.put(np.array(values, dtype))


def head_of(device, **settings):
    return make_head(Settings(**settings), device)


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-5, rtol=1e-5)


def test_scalar(device, array):
    target = head_of(device).target(array([1, 2]), array([0.9, 0]), array([[10], [10]]))
    close(target, [[10], [2]])
    chosen = array([[7], [2.5]])
    close(head_of(device).loss(chosen, target), [9, 0.25])
    close(head_of(device, loss="huber").loss(chosen, target), [2.5, 0.125])
    close(head_of(device).error(chosen, target), [3, 0.5])


def test_double_values_the_online_choice_and_masks_hold(device, array):
    chooser = Joint(device)
    beliefs, online = array([[[100], [2], [3]]]), array([[0, 5, 4]])
    close(chooser.pick(beliefs, chooser.best(beliefs[..., 0], None)), [[100]])
    close(chooser.pick(beliefs, chooser.best(online, None)), [[2]])
    close(chooser.pick(beliefs, chooser.best(online, array([[1, 0, 1]], bool))), [[3]])


def test_munchausen(device, array):
    values, legal = array([[0, math.log(3) / 2, 50]] * 2), array([[1, 1, 0]] * 2, bool)  # π = ¼, ¾
    belief, entropy = targets.soft(device.xp, values[..., None], values, legal, 0.5)
    close(belief[:, 0] + entropy, [0.5 * math.log(4)] * 2)  # τ ln Σ exp(q / τ)
    actions = array([0, 1], "i8")
    bonus = targets.munchausen_bonus(Joint(device), values, legal, actions, 0.5)
    close(bonus, [0.45 * math.log(0.25), 0.45 * math.log(0.75)])
    close(targets.munchausen_bonus(Joint(device), values, None, actions, 0.5), [-0.9, -0.9])


def test_quantile(device, array):
    # Level ¼ lies 0.5 and 3 below the targets; level ¾ lies 0.5 above one and 2 below the other.
    loss = head_of(device, head="quantile", atoms=2).loss(array([[0, 1]]), array([[0.5, 3]]))
    close(loss, [0.25 * (0.125 + 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2])


def test_categorical_projection(device, array):
    head, beliefs = (
        head_of(device, head="categorical", atoms=3, v_min=0, v_max=4),
        array([[0.5, 0.3, 0.2]] * 3),
    )
    # Atoms 0, 2, 4 move to 0.5, 1.5, 2.5; all to 3; and to 2, 4, 6, which is clipped.
    target = head.target(array([0.5, 3, 2]), array([0.5, 0, 1]), beliefs)
    close(target, [[0.45, 0.5, 0.05], [0, 0.5, 0.5], [0, 0.5, 0.5]])
    close(head.values(beliefs), [1.4] * 3)
    close(head.loss(array([[0, 0, 0]] * 3), target), [math.log(3)] * 3)
    close(head.error(array([[0, 0, 0]] * 3), target)[1:], [math.log(1.5)] * 2)


def quantile_huber(chosen, target):
    errors = target[:, None, :] - chosen[:, :, None]
    levels = (2 * torch.arange(chosen.shape[1]) + 1) / (2 * chosen.shape[1])
    huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return ((levels[:, None] - (errors < 0).float()).abs() * huber).mean(2).sum(1)


PAPERS = {
    "mse": ({}, 1, lambda q, y: functional.mse_loss(q, y, reduction="none")[:, 0]),
    "huber": (
        {"loss": "huber"},
        1,
        lambda q, y: functional.huber_loss(q, y, reduction="none")[:, 0],
    ),
    "quantile": ({"head": "quantile", "atoms": 7}, 7, quantile_huber),
    "categorical": (
        {"head": "categorical", "atoms": 7},
        7,
        lambda q, y: functional.cross_entropy(q, y, reduction="none"),
    ),
}


@pytest.mark.parametrize("name", PAPERS)
def test_gradient_is_that_of_the_papers_loss(name, device, array):
    settings, atoms, paper = PAPERS[name]
    chosen, target = 2 * torch.randn(2, 50, atoms, generator=torch.manual_seed(0))
    target = target.softmax(1) if name == "categorical" else target
    inputs = array(chosen.tolist()), array(target.tolist())
    expected = paper(chosen.requires_grad_(), target)
    close(head_of(device, **settings).loss(*inputs), expected.detach())
    close(
        head_of(device, **settings).gradient(*inputs),
        torch.autograd.grad(expected.sum(), chosen)[0],
    )
