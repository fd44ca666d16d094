"""Turning MuJoCo's MJCF files into URDF. `MJCF.ask` runs this module in a limited process.

MuJoCo is optional, and only that process imports it. It compiles the file here, and `mujoco_to_urdf.py` does the rest.
"""

import contextlib
import os
from pathlib import Path

from grasp_envs.errors import InputError
from grasp_envs.files import read_text
from grasp_envs.geometry.meshes import SUFFIXES
from grasp_envs.geometry.sandbox import MAX_FILE_MB, Converted, Converter

MJCF = Converter(
    module="grasp_envs.geometry.mjcf",
    task="compile as MJCF",
    cpu_seconds=20,
    memory_mb=2000,
    advice="Give the hand's own file rather than a whole scene, or decimate its meshes.",
)


def _convert(path: Path, _arguments: dict[str, str]) -> Converted:
    os.environ["MUJOCO_GL"] = "disable"  # Nothing is drawn, so no graphics library is needed.
    try:
        import mujoco
    except ImportError:
        raise InputError(f"{path} is MJCF, which needs MuJoCo. Install it with: pip install mujoco") from None
    from grasp_envs.geometry.mujoco_to_urdf import to_urdf

    mujoco.set_mju_user_warning(print)  # It would otherwise leave a log file in the user's folder.
    text = read_text(path, MAX_FILE_MB).lstrip()
    folder = path.absolute().parent
    try:
        with contextlib.chdir(folder):
            spec = mujoco.MjSpec.from_string(text)
            spec.compiler.usethread = False  # Each thread would count against the memory limit.
            spec.compiler.fusestatic = False  # A description may name any body as its base link.
            model = spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{path} cannot be compiled as MJCF: {' '.join(str(error).split())}") from error
    mesh_files = {}  # The meshes that we can read ourselves. The others are taken as their hulls.
    for mesh in spec.meshes:
        file = folder / getattr(mesh, "compiler", spec.compiler).meshdir / mesh.file
        is_in_own_frame = not any(mesh.refpos) and not any(mesh.refquat[1:])
        if file.suffix.lower() in SUFFIXES and file.is_file() and is_in_own_frame:
            mesh_files[model.mesh(mesh.name).id] = file
    return to_urdf(model, mesh_files)


if __name__ == "__main__":
    MJCF.answer(_convert)
