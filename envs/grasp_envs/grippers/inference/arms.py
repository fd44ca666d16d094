"""Finding the hand in a file that holds a whole arm. None of the arm's meshes is read."""

from dataclasses import replace

from grasp_envs.errors import require
from grasp_envs.geometry.urdf import FREE_KINDS, Joint, Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.inference.refusals import ask_user

_MAX_FINGER_JOINTS = 3
"""A chain that never forks may be a hand with one moving finger, but not if it is longer than this."""


def find_base_link(urdf: Urdf, description: Description) -> tuple[str, list[str]]:
    """The link that the hand hangs from, and a warning if an arm was left out to get there."""
    top = description.base_link or urdf.root
    hand, arm = _split(urdf, top)
    if arm and description.base_link:  # Its axes and points are in that link's frame, so it cannot just be changed.
        reason = f"base_link '{top}' looks like part of an arm, with {len(arm)} joint(s) before the hand"
        raise ask_user(reason, replace(description, base_link=hand, joints={}), "check base_link")
    for joint in urdf.joints_below(hand):
        require(
            joint.kind not in FREE_KINDS,
            f"{urdf.source}: joint {joint.name} is {joint.kind}, but those of a hand must be fixed, revolute, "
            "continuous or prismatic. If it lies above the hand, give the hand's base_link in a TOML description.",
        )
    warning = (
        f"took link '{hand}' as the hand's base_link, and left out the {len(arm)} joint(s) of the arm above it. "
        "Grasps give that link's pose."
    )
    return hand, [warning] if arm else []


def _split(urdf: Urdf, top: str) -> tuple[str, list[Joint]]:
    """The hand's first link, and the moving joints above it. An arm is a chain that forks only at the hand."""

    def moves(joint: Joint) -> bool:
        return any(other.kind != "fixed" for other in [joint, *urdf.joints_below(joint.child)])

    link, chain = top, []
    while len(onward := [joint for joint in urdf.joints if joint.parent == link and moves(joint)]) == 1:
        link = onward[0].child
        chain += onward if onward[0].kind != "fixed" else []
    if onward:
        return link if chain else top, chain
    # With no fork, the last joint moves a lone jaw, and the fixed one is somewhere on the body before it.
    free = [count for count, joint in enumerate(chain, 1) if joint.kind in FREE_KINDS]
    above = max(free, default=0)
    if len(chain) - above > _MAX_FINGER_JOINTS:
        above = len(chain) - 1
    return chain[above - 1].child if above else top, chain[:above]
