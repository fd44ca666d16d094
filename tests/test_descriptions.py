"""The TOML file that describes a gripper."""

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
