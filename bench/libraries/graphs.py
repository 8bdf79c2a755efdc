"""torch_geometric's loader."""

from __future__ import annotations

import torch

from bench.libraries.workload import Setting, Workload


def torch_geometric(setting: Setting, *, nodes: int = 500, batch_size: int = 64) -> Workload:
    """Graphs in memory, with 128 features a node and 8 edges for each."""
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader

    distinct = [
        Data(torch.rand(size, 128), torch.randint(size, (2, 8 * size)), y=torch.tensor([size % 7]))
        for size in range(nodes - 16, nodes + 16)
    ]
    graphs = [distinct[number % len(distinct)] for number in range(setting.count(4096))]
    loader = DataLoader(graphs, batch_size, shuffle=True, num_workers=setting.workers)
    return Workload(loader, loader)
