"""How much camera data is accepted. Files are checked against these by their headers, before they are decoded."""

from grasp_envs.errors import require

MAX_PIXELS = 4096 * 3072
MAX_POINTS = MAX_PIXELS
MAX_VIEWS = 16
MAX_DATA_MB = 400
"""Of an image or a cloud, both on disk and unpacked. The largest cloud takes 302 MB as doubles."""


def check_image_size(width: int, height: int) -> None:
    require(width * height <= MAX_PIXELS, f"the image is {width} × {height}; the limit is {MAX_PIXELS:,} pixels.")


def check_point_count(count: int) -> None:
    require(count <= MAX_POINTS, f"the cloud has {count:,} points; the limit is {MAX_POINTS:,} points.")


def check_unpacked_size(size: int, limit_mb: float = MAX_DATA_MB) -> None:
    require(size <= limit_mb * 1e6, f"it unpacks to {size / 1e6:,.1f} MB; the limit is {limit_mb:g} MB.")
