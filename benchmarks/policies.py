"""The policy that a benchmark's flag names."""

from functools import cache

from grasping import Policy

RULE = "geometric"


def policy_flags(name: str) -> tuple[str, str]:
    """The flags that make `grasping evaluate` play this policy."""
    return ("--policy", RULE) if name == RULE else ("--load_checkpoint", name)


@cache
def load_policy(name: str, model: str | None = None) -> Policy:
    """`geometric`, `shipped`, a run or a file. `model` is as for `Policy.load`."""
    if name == RULE:
        return Policy.geometric()
    import torch  # The rule does without it.

    torch.set_num_threads(1)  # Sums then come out the same however many cores there are.
    return Policy.load(name, model=model)
