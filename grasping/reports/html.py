"""Templates into self-contained pages. Everything put into them is escaped."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def data_url(picture: np.ndarray | Sequence[np.ndarray]) -> str:
    """A PNG of one picture, or a looping GIF of several that rests on the last."""
    buffer = io.BytesIO()
    if isinstance(picture, np.ndarray):
        Image.fromarray(picture).save(buffer, kind := "png")
    else:
        first, *rest = (Image.fromarray(frame).quantize(128, Image.Quantize.FASTOCTREE) for frame in picture)
        durations = [120] * len(rest) + [900]
        first.save(buffer, kind := "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: object) -> bytes:
    environment = Environment(loader=PackageLoader("grasping.reports"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"url": data_url, "percent": "{:.1%}".format, "points": lambda share: f"{100 * share:+.1f}"}
    return environment.get_template(template).render(**values).encode(errors="replace")
