"""When inference gives up or is in doubt, the user gets a description to correct."""

from grasp_envs.errors import InputError
from grasp_envs.grippers.description import Description


class Unclear(Exception):
    """The motion cannot be inferred, for the reason given."""


def ask_user(reason: str, draft: Description, task: str) -> InputError:
    """`task` says what the draft still needs."""
    return InputError(
        f"cannot infer how {draft.urdf} grasps: {reason}. Save this as a .toml file, {task}, and pass that "
        f"file as the gripper:\n\n{draft.to_toml()}"
    )


def offer(doubts: list[str], draft: Description) -> list[str]:
    """One warning for all doubts. The draft holds what was inferred, so it loads as it is."""
    advice = (
        "Look at the picture from `grasping gripper check`. If it is wrong, correct this and save it as a .toml file"
    )
    return [f"{'; '.join(doubts)}. {advice}:\n\n{draft.to_toml()}"] if doubts else []
