"""The TOML file that describes a gripper."""

from pathlib import Path

import numpy as np
import pytest

from grasp_envs.errors import InputError
from grasp_envs.grippers.description import Description, Suction


def described(folder, text):
    (folder / "hand.toml").write_text(text)
    return Description.read(folder / "hand.toml")


def test_a_description_reads_back_what_it_writes(tmp_path):
    text = """urdf = "hand.xacro"
        min_width = 0.08
        xacro_args = { prefix = "left_", camera = true, pads = 2 }
        suction = { link = "cup", diameter = 0.03 }"""
    first = described(tmp_path, text)
    for description in (first, described(tmp_path, first.to_toml())):
        assert description.min_width == 0.08
        assert description.xacro_args == {"prefix": "left_", "camera": "true", "pads": "2"}
        assert description.suction == Suction(link="cup", diameter=0.03, pressure=60_000)


def test_a_draft_is_one_block_with_one_line_for_each_setting():
    draft = Description(
        Path("hand.urdf"),
        "hand",
        approach_axis=np.array([0.0, 0.0, -1.0]),
        closing_axis=np.array([0.6, -0.8, 0.0]),
        joints={"left": (0.0412345678, 0.0), "right.spread": (0.5, 0.5)},
        xacro_args={"prefix": ""},
    )
    assert draft.to_toml().splitlines()[1:] == [
        'approach_axis = "-z"',
        "closing_axis = [0.6, -0.8, 0.0]",
        "force = 20.0",
        "[xacro_args]",
        'prefix = ""',
        "[joints]  # [open, closed], or one number to hold still",
        "left = [0.041235, 0]",
        '"right.spread" = 0.5',
    ]


@pytest.mark.parametrize("text", ['a "b" \\ c', "a[\n1,\n2,\n]\n\nforce = 1", "# größe", "del\x7f", "true", "1.0"])
def test_any_text_in_a_draft_reads_back_as_that_text(tmp_path, text):
    draft = Description(Path("hand.urdf"), "hand", base_link=text, joints={text: (1.0, 0.0)}, xacro_args={text: text})
    (tmp_path / "hand.toml").write_text(draft.to_toml(), encoding="utf-8")
    read = Description.read(tmp_path / "hand.toml")
    assert (read.base_link, read.joints, read.xacro_args) == (text, {text: (1.0, 0.0)}, {text: text})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_width = 80", "min_width is 80, not .* metres"),
        ("min_width = 0.08\nmax_width = 0.06", "from 0 to max_width, 0.06"),
        ("[xacro_args]\nsides = [1, 2]", "argument sides"),
        ("suction = true", r"must be a table: \[suction\]"),
        ("[suction]\nlink = 'cup'", "must give the cup's diameter"),
        ("[suction]\ndiameter = 30", "For 30 mm, write 0.03"),
        ("[suction]\ndiameter = 0.03\npressure = 60", "60 kPa, write 60000"),
        ("[suction]\ndiameter = 0.03\npressure = -60000", "below the air"),
        ("[suction]\ndiameter = 0.03\nbase_link = 'a'", "move it above"),
        ("[suction]\nradius = 0.03", "unknown key 'radius'"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        described(tmp_path, f'urdf = "hand.urdf"\n{text}')
