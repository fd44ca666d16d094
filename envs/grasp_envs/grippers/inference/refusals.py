"""When inference gives up, the user gets a description to correct."""

from dataclasses import replace

from grasp_envs.errors import InputError
from grasp_envs.geometry.urdf import Joint, Urdf
from grasp_envs.grippers.description import Description

_MAX_FINGER_JOINTS = 3
"""A chain that never forks may be a hand with one moving finger, but not if it is longer than this."""


class Unclear(Exception):
    """The motion cannot be inferred, for the reason given."""


def ask_user(reason: str, draft: Description) -> InputError:
    return InputError(
        f"cannot infer how {draft.urdf} grasps: {reason}. Save this as a .toml file, correct it, and pass that "
        f"file as the gripper:\n\n{draft.to_toml()}"
    )


def refuse_arm(urdf: Urdf, base_link: str, description: Description) -> None:
    """An arm is a chain of several joints that forks only at the hand. Checked before any of its meshes is read."""

    def moves(joint: Joint) -> bool:
        return any(other.kind != "fixed" for other in [joint, *urdf.joints_below(joint.child)])

    link, chain = base_link, []
    while link in urdf.links and len(onward := [j for j in urdf.joints if j.parent == link and moves(j)]) == 1:
        link = onward[0].child
        chain += onward if onward[0].kind != "fixed" else []
    if len(chain) > _MAX_FINGER_JOINTS or (chain and any(map(moves, urdf.joints_below(link)))):
        hand = link if any(map(moves, urdf.joints_below(link))) else chain[-1].parent
        reason = f"it looks like an arm, with {len(chain)} joint(s) before the hand"
        raise ask_user(reason, replace(description, base_link=hand, joints={}))
