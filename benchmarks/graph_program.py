"""A plain PyTorch program for `audit record`: three GEMMs run eagerly, and three replay from a CUDA graph."""

import torch

sizes = [(1024, 4096), (4096, 1536), (1536, 50257)]
model = torch.nn.Sequential(*(torch.nn.Linear(k, n, bias=False) for k, n in sizes)).to("cuda", torch.bfloat16)
with torch.inference_mode():
    model(torch.randn(777, 1024, device="cuda", dtype=torch.bfloat16))
    x = torch.randn(48, 1024, device="cuda", dtype=torch.bfloat16)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x)
    for _ in range(10):
        graph.replay()
torch.cuda.synchronize()
