"""Raw images, against lens formulas written out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import POSE

from grasping import DepthView, InputError, PointCloud

SHAPE = (120, 160)
K = np.array([[150.0, 0, 82], [0, 152, 58], [0, 0, 1]])
LENSES = {
    "plumb_bob": [-0.25, 0.08, 0.002, -0.001, 0],
    "rational_polynomial": [0.5, 0.1, 0, 0, 0.01, 0.3, 0.05, 0.02],
    "equidistant": [-0.02, 0.04, 0, 0],
}


def distorted(x, y, model, coefficients):
    r2 = x * x + y * y
    if model == "equidistant":
        angle = np.arctan(np.sqrt(r2) + 1e-12)
        factor = angle * (1 + sum(k * angle ** (2 * n) for n, k in enumerate(coefficients, 1))) / np.tan(angle)
        return x * factor, y * factor
    k1, k2, p1, p2, k3, k4, k5, k6 = [*coefficients, 0, 0, 0, 0][:8]
    factor = (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3) / (1 + k4 * r2 + k5 * r2**2 + k6 * r2**3)
    return x * factor + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * factor + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


def raw_rays(model, coefficients):
    v, u = np.indices(SHAPE)
    x, y = seen = np.array([(u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1]])
    for _ in range(40):
        x, y = np.array([x, y]) + seen - distorted(x, y, model, coefficients)
    return np.dstack([x, y, np.ones(SHAPE)])


@pytest.mark.parametrize("model", LENSES)
def test_a_step_near_the_edge_comes_out_straight_and_unblended(model):
    rays = raw_rays(model, LENSES[model])
    is_near = rays[..., 0] > 0.4
    view = DepthView(
        np.where(is_near, 0.5, 0.75), K, target_mask=is_near, distortion=LENSES[model], distortion_model=model
    )
    assert set(np.unique(view.depth)) <= {0, 0.5, 0.75} and view.given_shape == SHAPE
    assert (view.target_mask == (view.depth == 0.5)).all()
    x = (np.indices(view.depth.shape)[1] - view.intrinsics[0, 2]) / view.intrinsics[0, 0]
    assert x[view.depth == 0.5].min() > 0.395 and x[view.depth == 0.75].max() < 0.405
    assert x[view.depth > 0].max() == pytest.approx(rays[..., 0].max(), abs=0.015)  # Nothing was cropped.


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-0.2, 0.2), st.floats(0, 0.1), st.floats(-0.005, 0.005))
def test_pixels_are_those_of_the_raw_image_and_of_its_organised_cloud(k1, k2, p1):
    coefficients = [k1, k2, p1, 0]
    cloud = raw_rays("plumb_bob", coefficients) * 0.5
    points_world = (0.9 * cloud[::7, ::7]).reshape(-1, 3) @ POSE[:3, :3].T + POSE[:3, 3]
    expected = np.dstack(np.indices(SHAPE)[::-1])[::7, ::7].reshape(-1, 2)
    for view in (DepthView(cloud[..., 2], K, POSE, distortion=coefficients), PointCloud(cloud, POSE)):
        assert view.given_shape == SHAPE
        np.testing.assert_allclose(view.pixels(points_world), expected, atol=0.2)


def test_points_behind_the_camera_or_past_the_lens_have_no_pixel():
    view = DepthView(np.ones(SHAPE), K, distortion=[-0.25, 0, 0, 0])
    assert np.isnan(view.pixels([[0, 0, -1], [2, 0, 1]])).all()  # The formula puts the second in the image's middle.


@pytest.mark.parametrize(
    ("model", "coefficients", "cause"),
    [
        ("distortion.ftheta", [0.9, 0, 0, 0, 0], "'distortion.ftheta' is not supported"),
        ("plumb_bob", [0.1, 0.2], "OpenCV's order"),
        ("equidistant", [0.1] * 5, "k1, k2, k3, k4"),
        ("plumb_bob", [-600, 0, 0, 0], "fits no lens"),
    ],
)
def test_other_lenses_are_refused_by_name(model, coefficients, cause):
    with pytest.raises(InputError, match=cause):
        DepthView(np.ones(SHAPE), K, distortion=coefficients, distortion_model=model)
