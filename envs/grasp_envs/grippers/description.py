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
_KEYS = (
    "urdf", "name", "base_link", "approach_axis", "closing_axis", "grasp_point", "max_width", "force", "joints",
    "wrist_diameter", "format_version",
)  # fmt: skip
_STRINGS_AND_COMMENTS = (
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)', r'"(?:\\.|[^"\\\n])*"?', r"'''.*?(?:'{3,5}|\Z)", r"'[^'\n]*'?", r"#[^\n]*",
)  # fmt: skip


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
        lines += [f"force = {self.force or DEFAULT_FORCE}", "[joints]  # [open, closed], or one number to hold still"]
        for name, (opened, closed) in self.joints.items():
            value = f"{opened:.5g}" if opened == closed else f"[{opened:.5g}, {closed:.5g}]"
            lines.append(f"{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _quoted(name)} = {value}")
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


def _from_table(table: dict[str, Any], path: Path) -> Description:
    version = table.get("format_version", FORMAT_VERSION)
    require(version == FORMAT_VERSION, f"format version {version} is unknown; this release reads {FORMAT_VERSION}.")
    for key in table:
        require(key in _KEYS, f"unknown key '{key}'. The keys are {', '.join(_KEYS)}.")
    require("urdf" in table, 'it must name a file, as in urdf = "hand.urdf", above [joints].')
    for key in ("urdf", "name", "base_link"):
        require(isinstance(table.get(key, ""), str), f"{key} must be text in quotes.")
    for key, high, units in (("force", 1000, "newtons"), ("max_width", 0.35, "metres")):
        value = table.get(key, high)
        require(_is_number(value) and 0 < value <= high, f"{key} is {value!r}, not a number from 0 to {high} {units}.")
    wrist = table.get("wrist_diameter", DEFAULT_WRIST_DIAMETER)
    require(
        _is_number(wrist) and (wrist == 0 or _MIN_WRIST_DIAMETER <= wrist <= _MAX_WRIST_DIAMETER),
        f"wrist_diameter is {wrist!r}, not 0 or a number from {_MIN_WRIST_DIAMETER} to {_MAX_WRIST_DIAMETER} metres.",
    )
    require(isinstance(table.get("joints", {}), dict), "joints must be a table: [joints].")
    joints = {}
    for name, value in table.get("joints", {}).items():
        require(name not in _KEYS, f"'{name}' stands under [joints]; move it above that line.")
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
    )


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
