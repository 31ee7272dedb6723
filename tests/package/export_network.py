"""Writes net.pt2, for imported.cpp."""

import torch

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
program = torch.export.export(network, (torch.randn(4, 2),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
torch.export.save(program, "net.pt2")
