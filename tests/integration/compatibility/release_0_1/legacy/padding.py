import torch


def padded(batch):
    return torch.cat([batch, torch.zeros(1, 8)])
