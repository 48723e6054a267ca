"""A small batch, what torch makes of it in float64, and a way to try the GPU's path."""

import torch
import torch.nn.functional as F

from ctcaudit.torch import on_gpu
from tests.ctc.cuda.host.host_backend import host_backend


def small_batch(dtype=torch.float32, device="cpu"):
    logits = torch.randn(9, 3, 10, generator=torch.Generator().manual_seed(0))
    targets = torch.tensor([[1, 2, 2], [3, 0, 0], [4, 5, 0]])
    return logits.to(device, dtype).requires_grad_(), targets, (9, 5, 7), (3, 1, 2)


def expected_values(logits, *others, upstream=None, **options):
    exact = logits.detach().cpu().double().requires_grad_()
    loss = F.ctc_loss(exact.log_softmax(-1), *others, **options)
    loss.backward(upstream)
    return loss.detach(), exact.grad


def assert_close(loss, gradient, expected, atol=2e-5):
    torch.testing.assert_close(loss.cpu().double(), expected[0], rtol=2e-6, atol=1e-5)
    torch.testing.assert_close(
        gradient.cpu().double(), expected[1], rtol=0, atol=atol, equal_nan=True
    )


def treat_as_gpu(monkeypatch, cupy):
    """Send CPU tensors down the GPU's path, on a stand-in that shares their memory."""
    backend = host_backend(cupy)
    monkeypatch.setattr(on_gpu, "backend_for", lambda scores: backend if scores.numel() else None)
    monkeypatch.setattr(on_gpu, "passes_self_test", lambda *workload: True)
    monkeypatch.setattr(on_gpu, "_current_stream", lambda device: 0)
