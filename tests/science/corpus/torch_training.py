"""Trains a model for each learning rate, saves it in the call, and loads the best one."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import swimpool


class Regressor(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.hidden = nn.Linear(1, width)
        self.out = nn.Linear(width, 1)

    def forward(self, x):
        return self.out(torch.relu(self.hidden(x)))


inputs = torch.linspace(-2, 2, 32).unsqueeze(1)
dataset = TensorDataset(inputs, inputs.sin())
criterion = nn.MSELoss()


def train(rate):
    torch.manual_seed(1)
    model = Regressor(8)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
    for _ in range(5):
        for x, y in DataLoader(dataset, batch_size=8, shuffle=True):
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
    torch.save(model, path := f"model-{rate}.pt")
    return loss.item(), path


with swimpool.Pool() as pool:
    trials = list(pool.map(train, [0.001, 0.003, 0.01, 0.03]))
print(*trials, sep="\n")
best = torch.load(min(trials)[1], weights_only=False)
print(isinstance(best, Regressor), best(torch.ones(1)).item())
