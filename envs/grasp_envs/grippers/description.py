"""A gripper's description: the TOML file that names a URDF and overrides what analysis would find in it.

`Description.read` checks every value, and `Description.to_toml` writes the drafts that error messages offer.
"""

import json
import re
import sys
import tomllib
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING, read_text, too_deep
from grasp_envs.geometry.transforms import unit

FORMAT_VERSION = 1
DEFAULT_FORCE = 20.0  # [N] What each finger presses with. The efforts in URDF files are rarely real.
DEFAULT_WRIST_DIAMETER = 0.09  # [m] The last link of a common collaborative arm.
DEFAULT_PRESSURE = 60_000.0  # [Pa] How far a common vacuum ejector takes a cup below the air around it.

# A value outside these limits is refused. The usual cause is another unit, such as millimetres or kilopascals.
_MAX_FORCE = 1000  # [N]
_MAX_WIDTH = 0.35  # [m]
_MIN_WRIST_DIAMETER = 0.005  # [m]
_MAX_WRIST_DIAMETER = 0.3  # [m]
_MIN_CUP_DIAMETER = 0.002  # [m]
_MAX_CUP_DIAMETER = 0.2  # [m]
_MIN_PRESSURE = 1_000  # [Pa]
_MAX_PRESSURE = 101_325  # [Pa] A perfect vacuum at sea level.

_MAX_MEGABYTES = 1  # [MB] A real description has a few dozen lines.
_ALONG_AXIS = 0.9999  # The cosine from which a direction is written by the name of a frame's axis, such as "+z".
_KEYS = (
    "urdf", "name", "base_link", "approach_axis", "closing_axis", "grasp_point", "max_width", "min_width", "force",
    "joints", "wrist_diameter", "xacro_args", "suction", "format_version",
)  # fmt: skip
_SUCTION_KEYS = ("link", "diameter", "pressure")
_JOINTS_HEADING = "[joints]  # [open, closed], or one number to hold still\n"
# The parts of a TOML file in which brackets and dots are only text. A string may be left unclosed.
_STRINGS_AND_COMMENTS = (
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)',  # A multi-line basic string.
    r'"(?:\\.|[^"\\\n])*"?',  # A basic string.
    r"'''.*?(?:'{3,5}|\Z)",  # A multi-line literal string.
    r"'[^'\n]*'?",  # A literal string.
    r"#[^\n]*",  # A comment.
)


@dataclass(frozen=True)
class Suction:
    """The [suction] table, which makes the gripper a suction cup."""

    link: str | None
    """The link that the cup is part of. With None, the lip is looked for on the whole tool."""
    diameter: float
    """The diameter of the lip [m]."""
    pressure: float = DEFAULT_PRESSURE
    """How far the pressure in the cup is below that of the air around it [Pa]."""


@dataclass(frozen=True)
class Description:
    """What a user says about a gripper. None leaves it to analysis. Axes and points are in the base link's frame."""

    urdf: Path
    name: str
    base_link: str | None = None
    approach_axis: np.ndarray | None = None
    closing_axis: np.ndarray | None = None
    grasp_point: np.ndarray | None = None
    max_width: float | None = None
    force: float | None = None
    joints: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The (open, closed) values of joints. The two are equal for a joint that is held still."""
    wrist_diameter: float = DEFAULT_WRIST_DIAMETER
    min_width: float | None = None
    """The narrowest opening that the hand can approach with [m]. It is the stroke if the hand only opens fully."""
    xacro_args: dict[str, str] = field(default_factory=dict)
    suction: Suction | None = None

    @staticmethod
    def read(path: Path) -> "Description":
        text = read_text(path, _MAX_MEGABYTES)
        if _nesting(text) > MAX_NESTING:
            raise too_deep(path)
        try:
            table = tomllib.loads(text)
        except ValueError as error:  # Not only TOMLDecodeError: also a number with thousands of digits.
            raise InputError(f"{path} is not valid TOML: {error}.") from error
        try:
            return _from_table(table, path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def to_toml(self) -> str:
        """Write a draft for the user to edit. It has no blank lines, so that it stands in a message as one block."""
        settings = {
            "urdf": str(self.urdf.resolve()),
            "base_link": self.base_link,
            "approach_axis": None if self.approach_axis is None else _axis_value(self.approach_axis),
            "closing_axis": None if self.closing_axis is None else _axis_value(self.closing_axis),
            "wrist_diameter": None if self.wrist_diameter == DEFAULT_WRIST_DIAMETER else self.wrist_diameter,
            "grasp_point": None if self.grasp_point is None else self.grasp_point.tolist(),
            "max_width": self.max_width,
            "min_width": self.min_width,
            "force": self.force or DEFAULT_FORCE,
            "xacro_args": self.xacro_args or None,
            "suction": _without_none(vars(self.suction)) if self.suction else None,
        }
        joints = {
            name: _rounded(opened) if opened == closed else [_rounded(opened), _rounded(closed)]
            for name, (opened, closed) in self.joints.items()
        }
        return (_compact_toml(_without_none(settings)) + _JOINTS_HEADING + _compact_toml(joints)).rstrip("\n")


def axis_text(axis: np.ndarray) -> str:
    """Show an axis as a description gives it: "+z" in quotes, or three numbers."""
    return json.dumps(_axis_value(axis))


# --- Reading ---


def _nesting(text: str) -> int:
    """Measure how deep the brackets or the dotted keys go, before tomllib sees them.

    tomllib has no limit of its own. Deep brackets overflow its stack, and a dotted key costs time and memory by the
    square of its length: one of 16 kB took 250 MB.
    """
    code = re.sub("|".join(_STRINGS_AND_COMMENTS), "", text, flags=re.DOTALL)
    bracket_depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", code))
    key_depths = (key.count(".") + 1 for key in re.split(r"[=,\n]", code))
    return max([*bracket_depths, *key_depths])


def _from_table(table: dict[str, Any], path: Path) -> Description:
    version = table.get("format_version", FORMAT_VERSION)
    require(version == FORMAT_VERSION, f"format version {version} is unknown; this release reads {FORMAT_VERSION}.")
    for key in table:
        require(key in _KEYS, f"unknown key '{key}'. The keys are {', '.join(_KEYS)}.")
    require("urdf" in table, 'it must name a file, as in urdf = "hand.urdf", above [joints].')
    for key in ("urdf", "name", "base_link"):
        require(isinstance(table.get(key, ""), str), f"{key} must be text in quotes.")
    for key, high, units in (("force", _MAX_FORCE, "newtons"), ("max_width", _MAX_WIDTH, "metres")):
        value = table.get(key, high)
        require(_is_number(value) and 0 < value <= high, f"{key} is {value!r}, not a number from 0 to {high} {units}.")
    wrist = table.get("wrist_diameter", DEFAULT_WRIST_DIAMETER)
    require(
        _is_number(wrist) and (wrist == 0 or _MIN_WRIST_DIAMETER <= wrist <= _MAX_WRIST_DIAMETER),
        f"wrist_diameter is {wrist!r}, not 0 or a number from {_MIN_WRIST_DIAMETER} to {_MAX_WRIST_DIAMETER} metres.",
    )
    for key in ("joints", "xacro_args", "suction"):
        require(isinstance(table.get(key, {}), dict), f"{key} must be a table: [{key}].")
    joints = _joints(table.get("joints", {}))
    return Description(
        urdf=path.parent / Path(table["urdf"].replace("\\", "/")).expanduser(),
        name=table.get("name", path.stem),
        base_link=table.get("base_link"),
        approach_axis=_axis("approach_axis", table.get("approach_axis")),
        closing_axis=_axis("closing_axis", table.get("closing_axis")),
        grasp_point=_vector("grasp_point", table["grasp_point"], 3) if "grasp_point" in table else None,
        max_width=table.get("max_width"),
        force=table.get("force"),
        joints=joints,
        wrist_diameter=float(wrist),
        min_width=_min_width(table),
        xacro_args=_xacro_args(table.get("xacro_args", {})),
        suction=_suction(table["suction"]) if "suction" in table else None,
    )


def _joints(table: dict[str, Any]) -> dict[str, tuple[float, float]]:
    joints = {}
    for name, value in table.items():
        is_misplaced = name in _KEYS and name != "suction"  # A joint may well be called "suction".
        require(not is_misplaced, f"'{name}' stands under [joints]; move it above that line.")
        opened, closed = _vector(f"joint {name}", [value, value] if _is_number(value) else value, 2)
        joints[name] = (float(opened), float(closed))
    return joints


def _min_width(table: dict[str, Any]) -> float | None:
    if "min_width" not in table:
        return None
    width, high = table["min_width"], table.get("max_width", _MAX_WIDTH)
    limit = f"max_width, {high}" if "max_width" in table else high
    require(_is_number(width) and 0 <= width <= high, f"min_width is {width!r}, not a number from 0 to {limit} metres.")
    return float(width)


def _xacro_args(table: dict[str, Any]) -> dict[str, str]:
    """Turn the values into text, as they would stand on xacro's command line."""
    for name, value in table.items():
        is_plain = isinstance(value, str | bool) or _is_number(value)
        require(is_plain, f"the xacro argument {name} is {value!r}, not text in quotes, a number, true or false.")
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in table.items()}


def _suction(table: dict[str, Any]) -> Suction:
    for key in table:
        require(key not in _KEYS, f"'{key}' stands under [suction]; move it above that line.")
        require(key in _SUCTION_KEYS, f"unknown key '{key}' under [suction]. Its keys are {', '.join(_SUCTION_KEYS)}.")
    require("diameter" in table, "[suction] must give the cup's diameter in metres, as in diameter = 0.03.")
    require(isinstance(table.get("link", ""), str), "link must be text in quotes.")
    diameter, pressure = table["diameter"], table.get("pressure", DEFAULT_PRESSURE)
    require(
        _is_number(diameter) and _MIN_CUP_DIAMETER <= diameter <= _MAX_CUP_DIAMETER,
        f"diameter is {diameter!r}, not a number from {_MIN_CUP_DIAMETER} to {_MAX_CUP_DIAMETER} metres. "
        "For 30 mm, write 0.03.",
    )
    require(
        _is_number(pressure) and _MIN_PRESSURE <= pressure <= _MAX_PRESSURE,
        f"pressure is {pressure!r}, not a number from {_MIN_PRESSURE} to {_MAX_PRESSURE} pascals below the air "
        "around the cup. For a vacuum of 60 kPa, write 60000.",
    )
    return Suction(link=table.get("link"), diameter=float(diameter), pressure=float(pressure))


def _axis(key: str, value: object) -> np.ndarray | None:
    if value is None:
        return None
    if isinstance(value, str):
        match = re.fullmatch(r"([+-]?)([xyz])", value.strip().lower())
        if not match:
            raise InputError(f'{key} is "{value}", not one of +x, -x, +y, -y, +z, -z or a list of 3 numbers.')
        return np.eye(3)["xyz".index(match[2])] * (-1 if match[1] == "-" else 1)
    axis = _vector(key, value, 3)
    require(axis.any(), f"{key} has length 0.")
    return unit(axis)


def _vector(key: str, value: object, length: int) -> np.ndarray:
    valid = isinstance(value, list) and len(value) == length and all(map(_is_number, value))
    require(valid, f"{key} is {value!r}, not a list of {length} numbers.")
    return np.array(value, float)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


# --- Writing ---


def _compact_toml(table: dict[str, Any]) -> str:
    """Write each list on one line, and no blank lines. tomli-w escapes line breaks in text, so no text is changed."""
    text = tomli_w.dumps(table, indent=0)
    return text.replace("[\n", "[").replace(",\n]", "]").replace(",\n", ", ").replace("\n\n", "\n")


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def _axis_value(axis: np.ndarray) -> str | list[float]:
    main = int(np.abs(axis).argmax())
    if abs(axis[main]) > _ALONG_AXIS:
        return ("+" if axis[main] > 0 else "-") + "xyz"[main]
    return (axis.round(4) + 0.0).tolist()  # Adding 0.0 turns -0.0 into 0.0.


def _rounded(value: float) -> float:
    """Keep five significant digits, and write zero as a plain 0."""
    return float(f"{value:.5g}") if value else 0
