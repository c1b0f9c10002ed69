"""`traxel bench infer` and `traxel bench train` in PyTorch, contiguous or channels-last."""

import resnet_job as job
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch_device import DEVICE


def main() -> None:
    work, file, size, steps, form = job.arguments()
    learns = work == "train"
    memory = torch.channels_last if form == "last" else torch.contiguous_format
    weights = load_file(file, DEVICE)
    for name, weight in weights.items():
        if weight.ndim == 4:
            weight = weight.permute(3, 2, 0, 1).contiguous(memory_format=memory)
        weights[name] = weight.requires_grad_(learns and ".running_" not in name)
    trained = [weight for weight in weights.values() if weight.requires_grad]

    def conv(name: str, x: Tensor, stride: int) -> Tensor:
        kernel = weights[f"{name}.weight"]
        return functional.conv2d(x, kernel, None, stride, kernel.shape[2] // 2)

    def norm(name: str, x: Tensor) -> Tensor:
        leaves = ("running_mean", "running_var", "weight", "bias")
        mean, variance, weight, bias = (weights[f"{name}.{leaf}"] for leaf in leaves)
        return functional.batch_norm(x, mean, variance, weight, bias, learns)

    def head(x: Tensor) -> Tensor:
        return x.mean((2, 3)) @ weights["dense.weight"] + weights["dense.bias"]

    layers = job.Layers[Tensor](
        conv, norm, torch.relu_, torch.add, lambda x: functional.max_pool2d(x, 3, 2, 1), head
    )
    fixed, labels = (torch.from_numpy(x).to(DEVICE) for x in job.batch(0, size))
    optimizer = (
        torch.optim.SGD(trained, job.RATE, weight_decay=2 * job.L2, fused=True) if learns else None
    )

    def step(index: int) -> Tensor:
        if optimizer is None:
            with torch.inference_mode():
                images = torch.from_numpy(job.batch(index, size)[0]).to(DEVICE) / 255
                return layers.v2(images.contiguous(memory_format=memory))
        images = ((fixed / 255 - job.MEAN) / job.DEVIATION).contiguous(memory_format=memory)
        loss = functional.cross_entropy(layers.v1(images), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        with torch.no_grad():
            loss = loss + job.L2 * sum(weight.square().sum() for weight in trained)
        optimizer.step()
        return loss

    job.measure(step, lambda result: float(result.norm()), size, steps)


if __name__ == "__main__":
    main()
