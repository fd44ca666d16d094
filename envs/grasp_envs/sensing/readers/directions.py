"""Which way a transform maps, as far as its key or file name says."""

import re
from enum import Enum


class Direction(Enum):
    CAMERA_TO_WORLD = "T_world_camera"
    WORLD_TO_CAMERA = "T_camera_world"


# A name is reduced to symbols: C and W for the two frames, T for a transform, and arrows for the way that it maps.
_WORDS = {
    "C": "camera cam optical sensor cloud eye depth color c",
    "W": "world base robot map table link0 w b",
    "T": "transformation transform tf t h x r",
    ">": "to 2 in wrt",
    "<": "from",
    "!": "inverted inverse inv",
}
_SYMBOLS = {word: symbol for symbol, words in _WORDS.items() for word in words.split()}
_KNOWN_WORD = re.compile("|".join(sorted(_SYMBOLS, key=len, reverse=True)))
_PATTERNS = (("C>W|W<C", "W>C|C<W"), ("TWC|WTC", "TCW|CTW"))
"""Camera to world, and world to camera. Arrows count first: `T_cam_to_world` is not `T_cam_world`."""


def direction_of(name: str) -> Direction | None:
    symbols = re.sub(r"(.)\1+", r"\1", "".join(map(_symbols, words_of(name))))
    for forward, backward in _PATTERNS:
        is_forward, is_backward = bool(re.search(forward, symbols)), bool(re.search(backward, symbols))
        if is_forward != is_backward:
            return Direction.CAMERA_TO_WORLD if is_forward != ("!" in symbols) else Direction.WORLD_TO_CAMERA
    return None


def words_of(name: str) -> list[str]:
    """In lower case. A 2 between letters is the word "to", and any other number only counts cameras."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"link0|[a-z]+|(?<=[a-z])2(?= ?[a-z])", spaced)


def _symbols(word: str) -> str:
    """Also of words that run together, as in `camtoworld` and `Tcw`."""
    parts = _KNOWN_WORD.findall(word)
    return "".join(_SYMBOLS[part] for part in parts) if "".join(parts) == word else ""
