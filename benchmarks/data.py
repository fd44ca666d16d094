"""Where other people's grippers and objects lie within the folder that GRASPING_DATA names."""

import os
from collections.abc import Callable
from pathlib import Path

import trimesh

from grasp_envs.errors import require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.objects.folder import load_object
from grasp_envs.objects.solid import Solid

GRIPPERS = {
    "robotiq": "grippers/robotiq_2f_85_gripper_visualization/urdf/robotiq_arg2f_85_model.xacro",
    "panda": "grippers/panda_gripper/panda_gripper_glb.urdf",
    "wsg": "grippers/wsg_50/model.urdf",
    "barrett": "grippers/barrett_hand/bhand_model.urdf",
    "finray": "grippers/finray3f/urdf/finray3f.urdf",
    "so101": "grippers/so101/so101_new_calib.urdf",
    "rg2": "grippers/rg2/model.urdf",
    "robotiq_3f": "grippers/robotiq_3f_gripper_visualization/cfg/robotiq-3f-gripper_articulated.urdf",
}
TWO_FINGER = ("robotiq", "panda", "wsg")
TOTE = (0.4, 0.3, 0.14)
"""The inner size of the tote protocol's bin [m]."""
_TOTE_THINNEST, _TOTE_LONGEST = (0.008, 0.078), 0.23
"""Of the sides of its objects [m]."""
_SMALL = 0.07
"""No side of a small object is longer than this, which is how far an SO-101 opens [m]."""
_MIXED_HEAVIEST = 1.0
"""Of the objects in a mixed tote [kg]."""


def _folder() -> Path:
    require(os.environ.get("GRASPING_DATA"), "set GRASPING_DATA to the data folder that docs/benchmarks.md describes.")
    return Path(os.environ["GRASPING_DATA"]).resolve()


def gripper_files(*names: str) -> tuple[str, ...]:
    return tuple(str(_folder() / GRIPPERS[name]) for name in names)


def shared(name: str) -> Path:
    return _folder() / name


def objects(name: str) -> str:
    return str(_folder() / "objects" / name)


def tote_objects(scratch: Path) -> str:
    """A folder within `scratch`, of the tote protocol's objects. Sides are those of the smallest box around each."""

    def fits_a_jaw(solid: Solid) -> bool:
        thinnest, _, longest = sorted(trimesh.bounds.oriented_bounds(all_vertices(solid.pieces))[1])
        return _TOTE_THINNEST[0] <= thinnest <= _TOTE_THINNEST[1] and longest < _TOTE_LONGEST

    return _linked(scratch / "tote_objects", fits_a_jaw)


def mixed_tote_objects(scratch: Path) -> str:
    return _linked(scratch / "mixed_tote_objects", lambda solid: solid.fits(TOTE) and solid.mass <= _MIXED_HEAVIEST)


def _linked(folder: Path, is_wanted: Callable[[Solid], bool]) -> str:
    """Fill the folder with links to some of the small and the large YCB objects."""
    folder.mkdir(parents=True, exist_ok=True)
    for urdf in sorted(path for name in ("ycb", "ycb_large") for path in Path(objects(name)).glob("*.urdf")):
        if is_wanted(load_object(urdf, urdf.stem)):
            for source in (urdf, urdf.with_suffix("")):  # Its meshes lie in a folder of the same name.
                if not (folder / source.name).exists():
                    (folder / source.name).symlink_to(source)
    return str(folder.resolve())


def carton_objects(scratch: Path) -> str:
    return _linked(scratch / "carton_objects", lambda solid: solid.name.endswith("_box") and solid.fits(TOTE))


def small_objects(scratch: Path) -> str:
    return _linked(scratch / "small_objects", lambda solid: solid.fits((_SMALL,) * 3))
