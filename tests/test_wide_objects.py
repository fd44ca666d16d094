"""The wide set of built-in objects, and the three splits."""

from itertools import combinations

import numpy as np
import pytest

from grasp_envs.errors import InputError
from grasp_envs.geometry.convex import all_vertices, box
from grasp_envs.geometry.transforms import pose
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.generated import WIDE_KINDS, wide_object
from grasp_envs.objects.solid import Solid
from grasping import Gripper

SPLITS = ("train", "test", "tune")


def test_a_heavy_head_moves_the_centre_of_mass():
    """Two 20 mm cubes of 100 and 300 g, 200 mm apart: the centre is 150 mm from the light one."""
    cube = box([0.02] * 3)
    solid = Solid.weighted("hammer", [cube, cube.moved(pose(translation=[0.2, 0, 0]))], [0.1, 0.3])
    x = all_vertices(solid.pieces)[:, 0]
    assert (solid.mass, x.min(), x.max()) == pytest.approx((0.4, -0.16, 0.06))
    own, apart = 0.02**2 / 6, 0.25 * 0.15**2 + 0.75 * 0.05**2
    assert solid.gyration == pytest.approx([own, own + apart, own + apart])


def test_wide_objects_keep_to_their_range():
    solids = [wide_object(number) for number in range(1200, 1440)]
    assert all(0.01 <= solid.sides.max() <= 0.3 and 0.0049 < solid.mass < 1.501 for solid in solids)
    assert max(solid.sides.max() for solid in solids) > 0.25 and max(solid.mass for solid in solids) > 1.2


def test_the_splits_share_nothing():
    drawn = [{s.name for s in ObjectSet(split, wide=True).draw(80, np.random.default_rng(0))} for split in SPLITS]
    assert not any(a & b for a, b in combinations(drawn, 2))
    assert all(0.3 < np.mean([name.rpartition("_")[0] in WIDE_KINDS for name in names]) < 0.7 for names in drawn)
    assert len({Gripper.load(f"generated_{split}_0").max_width for split in SPLITS}) == 3


def test_only_what_lies_flat_in_the_bin_is_drawn():
    sizes = {"fits": (0.1, 0.39, 0.29), "long": (0.41, 0.02, 0.02), "wide": (0.31, 0.31, 0.02), "tall": [0.15] * 3}
    objects = ObjectSet("test", [Solid.of(name, [box(size)]) for name, size in sizes.items()])
    assert {solid.name for solid in objects.draw(9, np.random.default_rng(0), (0.3, 0.4, 0.14))} == {"fits"}
    with pytest.raises(InputError, match="none of the 4 objects fits"):
        objects.draw(1, np.random.default_rng(0), (0.1, 0.1, 0.1))
