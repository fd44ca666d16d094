"""Random suction tools to train on: a cup on a stem, below a body that may sit off centre."""

from pathlib import Path

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description, Suction

# The least and the most of each [m], after the catalogues of cups and of tools for cobots.
_DIAMETERS = (0.014, 0.05)
_STEM_DIAMETERS, _STEM_LENGTHS = (0.01, 0.028), (0.02, 0.2)
_BODY_WIDTHS, _BODY_LENGTHS = (0.035, 0.1), (0.04, 0.1)
_PRESSURES = (30_000, 85_000)
"""From a weak blower to a good pump [Pa]."""
_CUP_LENGTHS = (0.6, 1.0)
"""As a share of the diameter."""
_ROUND_SHARE = 0.8
"""The others have a box for a body, so that their rotation matters."""


def random_cup(name: str, rng: np.random.Generator) -> tuple[Urdf, Description]:
    diameter = round(rng.uniform(*_DIAMETERS), 3)
    body, stem, cup = rng.uniform(*_BODY_LENGTHS), rng.uniform(*_STEM_LENGTHS), diameter * rng.uniform(*_CUP_LENGTHS)
    width, depth = rng.uniform(*_BODY_WIDTHS, 2)
    if rng.random() < _ROUND_SHARE:
        housing = _shape(_cylinder(width, body), 0.0, body / 2)
    else:
        housing = _shape(f'<box size="{width} {depth} {body}"/>', rng.uniform(0, width / 4), body / 2)
    tube = _shape(_cylinder(min(rng.uniform(*_STEM_DIAMETERS), diameter), stem), 0.0, body + stem / 2)
    bellows = _shape(_cylinder(diameter, cup), 0.0, body + stem + cup / 2)
    inertial = '<inertial><mass value="0.4"/></inertial>'
    text = f'<robot name="{name}"><link name="tool">{inertial}{housing}{tube}{bellows}</link></robot>'
    suction = Suction(link=None, diameter=diameter, pressure=round(rng.uniform(*_PRESSURES), -3))
    description = Description(Path(name), name, approach_axis=np.array([0.0, 0.0, 1.0]), suction=suction)
    return Urdf(text, description.urdf), description


def _cylinder(diameter: float, length: float) -> str:
    return f'<cylinder radius="{diameter / 2}" length="{length}"/>'


def _shape(geometry: str, x: float, z: float) -> str:
    return f'<collision><origin xyz="{x} 0 {z}"/><geometry>{geometry}</geometry></collision>'
