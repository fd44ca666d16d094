"""Where torch runs."""

import torch

from grasp_envs.errors import require


def pick_device(gpu: int | None) -> torch.device:
    count = torch.cuda.device_count() if gpu != -1 and torch.cuda.is_available() else 0
    if gpu is None or gpu == -1:
        return torch.device("cuda:0" if count else "cpu")
    require(gpu < count, f"--gpu {gpu} is not there: torch sees {count} CUDA GPU(s). Use --gpu -1 for the CPU.")
    return torch.device(f"cuda:{gpu}")
