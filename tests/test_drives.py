"""Hands beyond two equal jaws: fixed jaws, cut linkages, wrapping fingers, whole arms, and no narrow openings."""

from pathlib import Path

import pytest
from support.hands import jaws, save

from grasp_envs.planning.grid import ActionGrid
from grasping import Gripper, InputError


def described(body, settings):
    save(body)
    Path("hand.toml").write_text(f'urdf = "hand.urdf"\n{settings}\n')
    return Gripper.load("hand.toml")


@pytest.mark.parametrize(
    ("min_width", "millimetres"),
    [(0, [40, 50, 60, 70, 80]), (0.055, [55, 60, 70, 80]), (0.079, [80]), (0.08, [80]), (0.081, [80])],
)
def test_no_opening_is_narrower_than_min_width_and_none_repeats(min_width, millimetres):
    gripper = described(jaws(0.08), f"min_width = {min_width}")
    widths = [opening.width * 1000 for opening in ActionGrid().openings(gripper)]
    assert widths == pytest.approx(millimetres, abs=0.01)


def test_a_hand_that_only_opens_fully_approaches_open_and_still_closes():
    grasp = described(jaws(0.08), "min_width = 0.08").grasp((0, 0, 0), 0, 0.03)
    assert grasp.width == pytest.approx(0.08, abs=1e-5)
    assert grasp.joints == pytest.approx({"a": 0.04, "b": -0.04})
    assert grasp.joints_closed == pytest.approx({"a": 0, "b": 0}, abs=1e-4)


def test_a_min_width_beyond_the_stroke_is_refused():
    with pytest.raises(InputError, match=r"min_width is 0\.1 m, but the hand opens only 0\.0800 m"):
        described(jaws(0.08), "min_width = 0.1")
