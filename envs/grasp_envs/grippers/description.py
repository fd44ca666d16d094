"""The TOML file that names a URDF and overrides what would be inferred from it."""

import json
import re
import sys
import tomllib
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.files import MAX_NESTING, read_text, too_deep
from grasp_envs.geometry.transforms import unit

FORMAT_VERSION = 1
DEFAULT_FORCE = 20.0
DEFAULT_WRIST_DIAMETER = 0.09
"""The last link of a common collaborative arm [m]."""
_MIN_WRIST_DIAMETER, _MAX_WRIST_DIAMETER = 0.005, 0.3
DEFAULT_PRESSURE = 60_000.0
"""How far a common vacuum ejector takes a cup below the air around it [Pa]."""
_MIN_PRESSURE, _MAX_PRESSURE = 1_000, 101_325  # [Pa]; the second is a perfect vacuum at sea level.
_MIN_CUP_DIAMETER, _MAX_CUP_DIAMETER = 0.002, 0.2  # [m]
_MAX_WIDTH = 0.35  # [m]
_KEYS = (
    "urdf", "name", "base_link", "approach_axis", "closing_axis", "grasp_point", "max_width", "min_width", "force",
    "joints", "wrist_diameter", "xacro_args", "suction", "format_version",
)  # fmt: skip
_SUCTION_KEYS = ("link", "diameter", "pressure")
_STRINGS_AND_COMMENTS = (
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)', r'"(?:\\.|[^"\\\n])*"?', r"'''.*?(?:'{3,5}|\Z)", r"'[^'\n]*'?", r"#[^\n]*",
)  # fmt: skip


@dataclass(frozen=True)
class Suction:
    """A suction cup."""

    link: str | None
    """The link that the cup is part of; None means: infer it."""
    diameter: float
    """Of the rim [m]."""
    pressure: float = DEFAULT_PRESSURE
    """Below that of the air around it [Pa]."""


@dataclass(frozen=True)
class Description:
    """None means: infer it. Axes and points are in the base link's frame."""

    urdf: Path
    name: str
    base_link: str | None = None
    approach_axis: np.ndarray | None = None
    closing_axis: np.ndarray | None = None
    grasp_point: np.ndarray | None = None
    max_width: float | None = None
    force: float | None = None
    joints: dict[str, tuple[float, float]] = field(default_factory=dict)
    """(open, closed); the two are equal for a joint that is held still."""
    wrist_diameter: float = DEFAULT_WRIST_DIAMETER
    min_width: float | None = None
    """The narrowest opening that the hand can approach with [m]; the stroke, for a hand that only opens fully."""
    xacro_args: dict[str, str] = field(default_factory=dict)
    suction: Suction | None = None

    @staticmethod
    def read(path: Path) -> "Description":
        text = read_text(path, 1)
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
        lines = [f"urdf = {_quoted(self.urdf.resolve())}"]
        if self.base_link is not None:
            lines.append(f"base_link = {_quoted(self.base_link)}")
        for key in ("approach_axis", "closing_axis"):
            if (axis := getattr(self, key)) is not None:
                lines.append(f"{key} = {axis_text(axis)}")
        if self.wrist_diameter != DEFAULT_WRIST_DIAMETER:
            lines.append(f"wrist_diameter = {self.wrist_diameter}")
        if self.grasp_point is not None:
            lines.append(f"grasp_point = {self.grasp_point.tolist()}")
        for key in ("max_width", "min_width"):
            if (width := getattr(self, key)) is not None:
                lines.append(f"{key} = {width}")
        lines.append(f"force = {self.force or DEFAULT_FORCE}")
        if self.xacro_args:
            lines += ["[xacro_args]", *(f"{_key(name)} = {_quoted(value)}" for name, value in self.xacro_args.items())]
        if cup := self.suction:
            link = [] if cup.link is None else [f"link = {_quoted(cup.link)}"]
            lines += ["[suction]", *link, f"diameter = {cup.diameter}", f"pressure = {cup.pressure}"]
        lines.append("[joints]  # [open, closed], or one number to hold still")
        for name, (opened, closed) in self.joints.items():
            value = f"{opened:.5g}" if opened == closed else f"[{opened:.5g}, {closed:.5g}]"
            lines.append(f"{_key(name)} = {value}")
        return "\n".join(lines)


def axis_text(axis: np.ndarray) -> str:
    """As a description writes it."""
    main = int(np.abs(axis).argmax())
    if abs(axis[main]) > 0.9999:
        return f'"{"+" if axis[main] > 0 else "-"}{"xyz"[main]}"'
    return str((axis.round(4) + 0.0).tolist())


def _nesting(text: str) -> int:
    """The depth of brackets or of a dotted key. On deep ones tomllib overflows its stack, or takes minutes."""
    code = re.sub("|".join(_STRINGS_AND_COMMENTS), "", text, flags=re.DOTALL)
    brackets = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", code))
    return max([*brackets, *(key.count(".") + 1 for key in re.split(r"[=,\n]", code))])


def _quoted(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _from_table(table: dict[str, Any], path: Path) -> Description:
    version = table.get("format_version", FORMAT_VERSION)
    require(version == FORMAT_VERSION, f"format version {version} is unknown; this release reads {FORMAT_VERSION}.")
    for key in table:
        require(key in _KEYS, f"unknown key '{key}'. The keys are {', '.join(_KEYS)}.")
    require("urdf" in table, 'it must name a file, as in urdf = "hand.urdf", above [joints].')
    for key in ("urdf", "name", "base_link"):
        require(isinstance(table.get(key, ""), str), f"{key} must be text in quotes.")
    for key, high, units in (("force", 1000, "newtons"), ("max_width", _MAX_WIDTH, "metres")):
        value = table.get(key, high)
        require(_is_number(value) and 0 < value <= high, f"{key} is {value!r}, not a number from 0 to {high} {units}.")
    wrist = table.get("wrist_diameter", DEFAULT_WRIST_DIAMETER)
    require(
        _is_number(wrist) and (wrist == 0 or _MIN_WRIST_DIAMETER <= wrist <= _MAX_WRIST_DIAMETER),
        f"wrist_diameter is {wrist!r}, not 0 or a number from {_MIN_WRIST_DIAMETER} to {_MAX_WRIST_DIAMETER} metres.",
    )
    for key in ("joints", "xacro_args", "suction"):
        require(isinstance(table.get(key, {}), dict), f"{key} must be a table: [{key}].")
    joints = {}
    for name, value in table.get("joints", {}).items():
        is_misplaced = name in _KEYS and name != "suction"  # A joint may well have that name.
        require(not is_misplaced, f"'{name}' stands under [joints]; move it above that line.")
        opened, closed = _vector(f"joint {name}", [value, value] if _is_number(value) else value, 2)
        joints[name] = (float(opened), float(closed))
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


def _min_width(table: dict[str, Any]) -> float | None:
    if "min_width" not in table:
        return None
    width, high = table["min_width"], table.get("max_width", _MAX_WIDTH)
    limit = f"max_width, {high}" if "max_width" in table else high
    require(_is_number(width) and 0 <= width <= high, f"min_width is {width!r}, not a number from 0 to {limit} metres.")
    return float(width)


def _xacro_args(table: dict[str, Any]) -> dict[str, str]:
    """As they would stand on xacro's command line."""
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


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _vector(key: str, value: object, length: int) -> np.ndarray:
    valid = isinstance(value, list) and len(value) == length and all(map(_is_number, value))
    require(valid, f"{key} is {value!r}, not a list of {length} numbers.")
    return np.array(value, float)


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
