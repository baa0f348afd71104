"""The sensitivity of a fixed network to its input, in double precision."""

import torch
from torch import nn

import swimpool

torch.set_default_dtype(torch.float64)
torch.set_printoptions(precision=12)
torch.manual_seed(0)

network = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).eval()
direction = torch.randn(3)


def sensitivity(scale):
    x = (scale * direction + torch.ones(3) / 3).requires_grad_()
    (gradient,) = torch.autograd.grad(network(x).sum(), x)
    return str(gradient), torch.tensor(scale).sqrt()


with swimpool.Pool() as pool:
    for gradient, root in pool.map(sensitivity, [0.1, 0.2, 0.3, 0.5, 0.7, 1.1]):
        print(gradient, root.item(), root.dtype)
