"""Generated objects, shaped like things in a home or a tote.

`household_object` makes small things of even density. `wide_object` makes things of 10 to 300 mm and 5 g to 1.5 kg,
whose parts may differ in density. `stock_object` makes a warehouse's goods, for training alone. Each kind of object is
one function below, and its sizes are in metres. Evaluation relies on the same number giving the same object, so the
order of the kinds and of their random draws must not change.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from grasp_envs.geometry.convex import Convex, box, cylinder, ellipsoid, mass_properties, revolved
from grasp_envs.geometry.transforms import X, Y, Z, pose, rotation_about
from grasp_envs.objects.solid import Solid

_MAX_HOUSEHOLD_MASS = 0.5  # [kg] It caps the few that are both large and dense.
_WIDE_MASS_LIMITS = (0.005, 1.5)  # [kg] The range of masses that the wide set promises.
_HOUSEHOLD = (250, 1200)  # [kg/m³]
_HOLLOW = (80, 400)  # [kg/m³] Housings and bulky things, which are mostly air.
_PACKED = (200, 1050)  # [kg/m³] Packages, from nearly empty to full.
_BOXED = (60, 600)  # [kg/m³] Retail packages, most of which are light.
_PLASTIC = (500, 1300)  # [kg/m³] Handles and dishes.
_METAL = (3000, 7800)  # [kg/m³] Up to steel's, since metal parts are slimmer than their hulls.

Parts = list[tuple[Convex, float, tuple[float, float]]]  # Each piece, its density, and the limits of that draw.


def household_object(number: int) -> Solid:
    """Return the same small object for the same number. The kinds take turns."""
    rng = np.random.default_rng([7, number])
    kind = list(_HOUSEHOLD_KINDS)[number % len(_HOUSEHOLD_KINDS)]
    pieces = _HOUSEHOLD_KINDS[kind](rng)
    density = np.exp(rng.uniform(*np.log(_HOUSEHOLD)))
    mass, least, most = np.minimum(np.array([density, *_HOUSEHOLD]) * mass_properties(pieces)[0], _MAX_HOUSEHOLD_MASS)
    return replace(Solid.of(f"{kind}_{number}", pieces, mass=mass), mass_range=(least / mass, most / mass))


def wide_object(number: int) -> Solid:
    """Return the same object of the wide set for the same number. The kinds take turns."""
    kind = _WIDE_CYCLE[number % len(_WIDE_CYCLE)]
    return _assembled(f"{kind}_{number}", WIDE_KINDS[kind](np.random.default_rng([8, number])))


def stock_object(number: int) -> Solid:
    """Return the same article of a warehouse's stock for the same number. The kinds take turns."""
    kind = _STOCK_CYCLE[number % len(_STOCK_CYCLE)]
    return _assembled(f"{kind}_{number}", _STOCK_KINDS[kind](np.random.default_rng([9, number])))


def _assembled(name: str, parts: Parts) -> Solid:
    pieces, densities, limits = zip(*parts, strict=True)
    volumes = np.array([mass_properties([piece])[0] for piece in pieces])
    masses = np.array(densities) * volumes
    masses *= np.clip(masses.sum(), *_WIDE_MASS_LIMITS) / masses.sum()
    least, most = np.clip(volumes @ limits, *_WIDE_MASS_LIMITS) / masses.sum()
    return replace(Solid.weighted(name, pieces, masses.tolist()), mass_range=(least, most))


# The kinds of household object


def _box(rng: Generator) -> list[Convex]:
    return [box([rng.uniform(0.015, 0.06), rng.uniform(0.02, 0.075), rng.uniform(0.02, 0.12)])]


def _can(rng: Generator) -> list[Convex]:
    return [cylinder(rng.uniform(0.012, 0.035), rng.uniform(0.03, 0.12), sides=20)]


def _ball(rng: Generator) -> list[Convex]:
    return [ellipsoid(rng.uniform(0.012, 0.036) * rng.uniform(0.88, 1.12, 3))]


def _cup(rng: Generator) -> list[Convex]:
    rim, height = rng.uniform(0.025, 0.04), rng.uniform(0.05, 0.09)
    pieces = _vessel(rim * rng.uniform(0.7, 1), rim, height, rng.uniform(0.003, 0.005))
    if rng.random() < 0.4:
        pieces.append(box([0.026, 0.009, height / 2]).moved(pose(translation=[rim + 0.008, 0, height * 0.6])))
    return pieces


def _bowl(rng: Generator) -> list[Convex]:
    rim = rng.uniform(0.04, 0.065)
    return _vessel(rim * rng.uniform(0.5, 0.75), rim, rng.uniform(0.03, 0.05), rng.uniform(0.004, 0.006))


def _bottle(rng: Generator) -> list[Convex]:
    radius, height = rng.uniform(0.015, 0.032), rng.uniform(0.05, 0.1)
    neck, shoulder = radius * rng.uniform(0.35, 0.6), height + rng.uniform(0.01, 0.025)
    return [
        revolved([(radius, 0), (radius, height), (neck, shoulder)]),
        revolved([(neck, shoulder), (neck, shoulder + rng.uniform(0.01, 0.025))], sides=10),
    ]


def _tool(rng: Generator) -> list[Convex]:
    """A pen, a hammer, a screwdriver or pliers."""
    radius, length = rng.uniform(0.006, 0.014), rng.uniform(0.07, 0.13)
    kind = rng.integers(4)
    handle = cylinder(radius, length, sides=12)
    if kind == 0:
        return [handle]
    if kind == 1:
        head = box([rng.uniform(0.04, 0.07), 2.2 * radius, rng.uniform(0.015, 0.03)])
        return [handle, head.moved(pose(translation=[rng.uniform(0, 0.015), 0, length / 2]))]
    if kind == 2:
        return [handle, cylinder(0.003, 0.05, sides=6).moved(pose(translation=Z * (length / 2 + 0.025)))]
    jaw = box([radius * 1.2, radius * 2, length])
    spread = rng.uniform(0.15, 0.45)
    return [jaw.moved(pose(rotation_about(Y, side * spread)) @ pose(translation=Z * length / 4)) for side in (-1, 1)]


def _flat(rng: Generator) -> list[Convex]:
    thickness = rng.uniform(0.008, 0.02)
    if rng.random() < 0.3:
        return [cylinder(rng.uniform(0.015, 0.033), thickness)]
    return [box([rng.uniform(0.02, 0.065), rng.uniform(0.04, 0.12), thickness])]


def _toy(rng: Generator) -> list[Convex]:
    """One to three small blocks, stuck together."""
    size = rng.uniform(0.012, 0.04, 3)
    pieces = [box(size)]
    for axis in (X, Y)[: rng.integers(3)]:
        other = rng.uniform(0.012, 0.045, 3)
        pieces.append(box(other).moved(pose(translation=axis * (size + other) / 2 + Z * rng.uniform(-0.01, 0.01))))
    return pieces


def _vessel(foot: float, rim: float, height: float, wall: float) -> list[Convex]:
    """An open vessel, made of a floor and ten staves. `foot` and `rim` are its outer radii."""
    staves = []
    for stave in range(10):
        angles = np.array([stave, stave + 1]) * np.pi / 5
        rings = [(foot, 0), (foot - wall, 0), (rim, height), (rim - wall, height)]
        staves.append(Convex.around(np.array([[r * np.cos(a), r * np.sin(a), z] for r, z in rings for a in angles])))
    return [revolved([(foot, 0), (foot, wall)], sides=10), *staves]


_HOUSEHOLD_KINDS: dict[str, Callable[[Generator], list[Convex]]] = {
    "box": _box,
    "can": _can,
    "ball": _ball,
    "cup": _cup,
    "bowl": _bowl,
    "bottle": _bottle,
    "tool": _tool,
    "flat": _flat,
    "toy": _toy,
}


# The kinds of object in the wide set


def _long_tool(rng: Generator) -> Parts:
    """A hammer, a wrench or a ladle, with a metal head; or a screwdriver, with its weight in the handle."""
    radius, length = rng.uniform(0.008, 0.016), rng.uniform(0.14, 0.26)
    kind = rng.integers(4)
    if kind == 0:
        handle = cylinder(radius, length, 10)
        head = box([rng.uniform(0.07, 0.12), 2 * radius, rng.uniform(0.02, 0.03)])
    elif kind == 1:
        handle = box([2 * radius, 0.008, length])
        head = box([rng.uniform(0.035, 0.06), rng.uniform(0.01, 0.018), 0.04])
    elif kind == 2:
        handle = box([1.5 * radius, 0.007, length])
        head = ellipsoid([rng.uniform(0.02, 0.04), 0.008, 0.035])
    else:
        shaft = _at(cylinder(0.0035, 0.55 * length, 6), 0, -0.275 * length)
        handle = _at(cylinder(radius + 0.003, 0.45 * length, 10), 0, 0.225 * length)
        return _made_of(_METAL, rng, shaft) + _made_of(_PLASTIC, rng, handle)
    return _made_of(_PLASTIC, rng, handle) + _made_of(_METAL, rng, _at(head, 0, length / 2))


def _flat_box(rng: Generator) -> Parts:
    return _made_of(_PACKED, rng, box(rng.uniform([0.01, 0.05, 0.08], [0.04, 0.14, 0.22])))


def _carton(rng: Generator) -> Parts:
    return _made_of(_PACKED, rng, box(rng.uniform([0.035, 0.055, 0.08], [0.075, 0.16, 0.24])))


def _large_can(rng: Generator) -> Parts:
    radius = rng.uniform(0.028, 0.055)
    return _made_of(_PACKED, rng, cylinder(radius, rng.uniform(0.03, 0.25 if radius < 0.04 else 0.15), 20))


def _large_bottle(rng: Generator) -> Parts:
    """A round bottle for drinks, or a flattened one for sauce or soap."""
    radius, height, neck = rng.uniform(0.027, 0.05), rng.uniform(0.1, 0.21), rng.uniform(0.012, 0.018)
    shoulder = height + rng.uniform(0.025, 0.055)
    body = revolved([(radius, 0), (radius, height), (neck, shoulder)])
    if rng.random() < 0.5:
        body = Convex.around(body.vertices * [1, rng.uniform(0.55, 0.8), 1])
    return _made_of(_PACKED, rng, body, _at(cylinder(neck, 0.025, 10), 0, shoulder + 0.0125))


def _spray_bottle(rng: Generator) -> Parts:
    radius, height = rng.uniform(0.035, 0.055), rng.uniform(0.09, 0.15)
    top = height + rng.uniform(0.05, 0.08)
    body = revolved([(radius, 0), (radius, height), (0.02, top)], 12).vertices * [1, rng.uniform(0.5, 0.75), 1]
    head = _at(box([rng.uniform(0.06, 0.09), 0.028, 0.035]), 0.015, top + 0.0375)
    neck = _at(cylinder(0.013, 0.02, 8), 0, top + 0.01)
    trigger = _at(box([0.008, 0.012, 0.04]), 0.038, top)
    return _made_of(_PACKED, rng, Convex.around(body)) + _made_of(_HOLLOW, rng, neck, head, trigger)


def _large_bowl(rng: Generator) -> Parts:
    rim = rng.uniform(0.06, 0.11)
    return _made_of(_PLASTIC, rng, *_vessel(rim * rng.uniform(0.45, 0.7), rim, rng.uniform(0.04, 0.08), 0.005))


def _plate(rng: Generator) -> Parts:
    rim = rng.uniform(0.07, 0.13)
    return _made_of(_PLASTIC, rng, *_vessel(rim * rng.uniform(0.6, 0.75), rim, rng.uniform(0.016, 0.028), 0.007))


def _large_ball(rng: Generator) -> Parts:
    """Fruit or a sports ball."""
    return _made_of(_PACKED, rng, ellipsoid(rng.uniform(0.025, 0.055) * rng.uniform(0.92, 1.08, 3)))


def _drill(rng: Generator) -> Parts:
    """A heavy motor and its chuck, a grip, and a battery."""
    radius, length, grip = rng.uniform(0.022, 0.03), rng.uniform(0.1, 0.15), rng.uniform(0.07, 0.1)
    lying = pose(rotation_about(Y, np.pi / 2), [0.02, 0, grip + radius])
    motor = cylinder(radius, length, 12)
    chuck = _at(cylinder(0.6 * radius, 0.04, 8), 0, length / 2 + 0.02)
    battery = _at(box([rng.uniform(0.06, 0.1), rng.uniform(0.045, 0.07), 0.04]), 0.01, -0.02)
    handle = _at(box([0.04, 0.03, grip]), 0, grip / 2)
    heavy = _made_of((1200, 2200), rng, motor.moved(lying), chuck.moved(lying))
    return heavy + _made_of(_PLASTIC, rng, handle, battery)


def _scissors(rng: Generator) -> Parts:
    """Two crossed blades with flat handles; thicker ones are clamps and pliers."""
    length, thickness, spread = rng.uniform(0.1, 0.2), rng.uniform(0.008, 0.022), rng.uniform(0.12, 0.4)
    blade = box([0.012, 0.6 * thickness, 0.7 * length])
    handle = _at(box([rng.uniform(0.015, 0.03), thickness, 0.3 * length]), 0, 0.5 * length)
    turns = [pose(rotation_about(Y, side * spread)) for side in (-1, 1)]
    return _made_of(_METAL, rng, *map(blade.moved, turns)) + _made_of(_PLASTIC, rng, *map(handle.moved, turns))


def _small_part(rng: Generator) -> Parts:
    """A die, a nut or a bolt."""
    side = rng.uniform(0.01, 0.022)
    kind = rng.integers(3)
    if kind == 0:
        return _made_of(_PLASTIC, rng, box([side] * 3))
    head = cylinder(0.7 * side, 0.7 * side, 6)
    if kind == 1:
        return _made_of(_METAL, rng, head)
    shank = cylinder(0.35 * side, 3 * side, 8).moved(pose(translation=Z * 1.85 * side))
    return _made_of(_METAL, rng, head, shank)


def _bulky(rng: Generator) -> Parts:
    """A ball or a box that is too thick for most jaws, whichever way it lies."""
    if rng.random() < 0.4:
        return _made_of(_HOLLOW, rng, ellipsoid(np.full(3, rng.uniform(0.055, 0.085))))
    return _made_of(_HOLLOW, rng, box(rng.uniform([0.09, 0.1, 0.1], [0.15, 0.17, 0.22])))


def _made_of(limits: tuple[float, float], rng: Generator, *pieces: Convex) -> Parts:
    """Give the pieces one density, drawn between `limits` evenly on a logarithmic scale."""
    density = float(np.exp(rng.uniform(*np.log(limits))))
    return [(piece, density, limits) for piece in pieces]


def _at(piece: Convex, x: float, z: float) -> Convex:
    return piece.moved(pose(translation=[x, 0, z]))


WIDE_KINDS: dict[str, Callable[[Generator], Parts]] = {
    "long_tool": _long_tool,
    "flat_box": _flat_box,
    "carton": _carton,
    "large_can": _large_can,
    "large_bottle": _large_bottle,
    "spray_bottle": _spray_bottle,
    "large_bowl": _large_bowl,
    "plate": _plate,
    "large_ball": _large_ball,
    "drill": _drill,
    "scissors": _scissors,
    "small_part": _small_part,
    "bulky": _bulky,
}
_WIDE_CYCLE = (*WIDE_KINDS, "long_tool", "long_tool")  # Long tools come in four shapes, so they get three turns.


# The kinds of stock. Those that come in packs have flat sides, or are round.


def _retail_box(rng: Generator) -> Parts:
    return _made_of(_BOXED, rng, box(np.exp(rng.uniform(*np.log([[0.012, 0.04, 0.055], [0.08, 0.16, 0.23]])))))


def _dented_box(rng: Generator) -> Parts:
    """Real cartons bulge, and their edges are crushed."""
    sides = np.exp(rng.uniform(*np.log([[0.025, 0.05, 0.07], [0.08, 0.17, 0.23]])))
    bevel = rng.uniform(0.001, 0.006)
    points = [box(sides - 2 * bevel * (1 - axis)).vertices for axis in np.eye(3)]
    points.append(np.vstack([np.eye(3), -np.eye(3)]) * (sides / 2 + rng.uniform(0, 0.003, (6, 3))))
    return _made_of(_BOXED, rng, Convex.around(np.vstack(points) + rng.normal(0, 0.0007, (30, 3))))


def _bar(rng: Generator) -> Parts:
    return _made_of(_PACKED, rng, box(rng.uniform([0.012, 0.018, 0.035], [0.035, 0.045, 0.17])))


def _tin(rng: Generator) -> Parts:
    return _made_of(_PACKED, rng, cylinder(rng.uniform(0.015, 0.045), rng.uniform(0.025, 0.12), 20))


def _blister_pack(rng: Generator) -> Parts:
    """A card with a bubble on it."""
    card = rng.uniform([0.06, 0.004, 0.09], [0.12, 0.005, 0.19])
    sides = card * rng.uniform([0.4, 3, 0.4], [0.85, 9, 0.75])
    bubble = box(sides).vertices
    bubble[bubble[:, 1] > 0] *= [rng.uniform(0.7, 1), 1, rng.uniform(0.8, 1)]
    place = [0, (card[1] + sides[1]) / 2, rng.uniform(0, 0.4) * (card[2] - sides[2])]
    return _made_of(_HOLLOW, rng, box(card)) + _made_of(_BOXED, rng, Convex.around(bubble + place))


def _pouch(rng: Generator) -> Parts:
    """A full bag, which is thick in the middle and has a seam all round."""
    sides = rng.uniform([0.06, 0.02, 0.09], [0.14, 0.06, 0.2])
    seam = box(sides * [1, 0.08, 1]).vertices
    return _made_of(_BOXED, rng, Convex.around(np.vstack([seam, ellipsoid(sides * [0.52, 0.5, 0.52]).vertices])))


def _bored_plate(rng: Generator) -> Parts:
    """A plate or a washer with a hole near its middle, in four sectors."""
    half, thickness = rng.uniform([0.022, 0.022], [0.05, 0.07]), rng.uniform(0.008, 0.025)
    bore, centre = np.exp(rng.uniform(np.log(0.0025), np.log(0.012))), rng.normal(0, 0.002, 2)
    is_round = rng.random() < 0.35
    sectors = []
    for sector in range(4):
        angles = (sector + np.linspace(0, 1, 5)) * np.pi / 2
        spokes = np.column_stack([np.cos(angles), np.sin(angles)])
        rim = spokes * half[0] if is_round else spokes / np.abs(spokes).max(axis=1, keepdims=True) * half
        outline = np.vstack([centre + bore * spokes[[0, -1]], rim])
        sectors.append(Convex.around(np.array([[x, y, z] for x, y in outline for z in (0, thickness)])))
    return _made_of(_PLASTIC, rng, *sectors)


def _lumpy(rng: Generator) -> Parts:
    """Fruit, a toy or a moulded part: rounded lumps in a bent row, with creases between them."""
    radii, place, lumps = rng.uniform(0.013, 0.035) * rng.uniform(0.75, 1.25, 3), np.zeros(3), []
    for step in range(rng.integers(2, 5)):
        lumps.append(ellipsoid(radii * rng.uniform(0.8, 1.15, 3) * [1, 1, 1.3]).moved(pose(translation=place)))
        place += radii[2] * rng.uniform(0.6, 1.3) * (Z + step * rng.uniform(0, 0.4) * X)
    return _made_of(_PACKED, rng, *lumps)


def _mug(rng: Generator) -> Parts:
    """A mug, a beaker or a pot."""
    rim, height = rng.uniform(0.03, 0.055), rng.uniform(0.05, 0.11)
    pieces = _vessel(rim * rng.uniform(0.8, 1), rim, height, rng.uniform(0.003, 0.006))
    if rng.random() < 0.6:
        pieces += [_at(box([0.032, 0.011, 0.008]), rim + 0.012, share * height) for share in (0.25, 0.8)]
        pieces.append(_at(box([0.008, 0.011, 0.55 * height]), rim + 0.024, 0.525 * height))
    return _made_of(_PLASTIC, rng, *pieces)


_STOCK_KINDS: dict[str, Callable[[Generator], Parts]] = {
    "retail_box": _retail_box,
    "bar": _bar,
    "tin": _tin,
    "dented_box": _dented_box,
    "blister_pack": _blister_pack,
    "pouch": _pouch,
    "bored_plate": _bored_plate,
    "lumpy": _lumpy,
    "mug": _mug,
}
_STOCK_CYCLE = (*_STOCK_KINDS, "retail_box", "bar")
PACKED_KINDS = ("retail_box", "bar", "tin", "dented_box", "bored_plate")  # These also come in rows and stacks.
