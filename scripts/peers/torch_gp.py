"""PyTorch's side of examples/gp.rs."""

import torch
from science import report

COUNT = 2000


def main() -> None:
    points = (torch.arange(COUNT * 4, dtype=torch.float64) ** 2).sin().reshape(COUNT, 4) * 2
    y = points.sum(1).sin() + (points[:, 0] * 1000).cos() * 0.1
    logs = torch.tensor([0.1, 0.2, 0.3, 0.4, 0, -3], dtype=torch.float64, requires_grad=True)

    def gradient() -> torch.Tensor:
        scales = logs.exp()
        x = points / scales[:4]
        squares = (x * x).sum(1, keepdim=True)
        kernel = ((squares + squares.T - 2 * x @ x.T) * -0.5).exp() * scales[-2]
        lower = torch.linalg.cholesky(kernel + torch.eye(COUNT, dtype=torch.float64) * scales[-1])
        distance = torch.linalg.solve_triangular(lower, y[:, None], upper=False).square().sum()
        return torch.autograd.grad(distance * -0.5 - lower.diagonal().log().sum(), logs)[0]

    report("gp", gradient, float(gradient().norm()))


if __name__ == "__main__":
    main()
