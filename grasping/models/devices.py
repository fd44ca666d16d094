"""Where torch runs."""

import os

import torch

from grasp_envs.errors import require

CPU = torch.device("cpu")
_BFLOAT16_CAPABILITY = 8  # Older GPUs only emulate bfloat16, which is slower than float32.

if hasattr(os, "register_at_fork"):
    # A forked child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def pick_device(gpu: int | None) -> torch.device:
    count = torch.cuda.device_count() if gpu != -1 and torch.cuda.is_available() else 0
    if gpu is None or gpu == -1:
        return torch.device("cuda:0" if count else "cpu")
    require(gpu < count, f"--gpu {gpu} is not there: torch sees {count} CUDA GPU(s). Use --gpu -1 for the CPU.")
    return torch.device(f"cuda:{gpu}")


def has_fast_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= _BFLOAT16_CAPABILITY
