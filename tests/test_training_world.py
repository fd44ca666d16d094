"""The layouts that only training has, and the marks that its gaps leave on a height map."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import POSE, Box, K, capture_of, render, view

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import from_quaternion
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.sim.layouts import packed_goods, stacked_goods
from grasping import DepthView

ROOM = (0.3, 0.24)
seeds = given(seed=st.integers(0, 10**6))
few = settings(max_examples=25, deadline=None, derandomize=True)


def corners_of(solids, poses):
    return [all_vertices(solids[n].pieces) @ from_quaternion(state[3:]).T + state[:3] for n, state in poses.items()]


@few
@seeds
def test_goods_in_rows_stand_apart_on_the_floor_within_their_room(seed):
    rng = np.random.default_rng(seed)
    article = ObjectSet("train").draw_packable(rng)
    poses = packed_goods(article, ROOM, rng)
    for corners in corners_of([article] * len(poses), poses):
        assert (
            corners[:, 2].min() == pytest.approx(0, abs=1e-9) and (np.abs(corners[:, :2]) <= np.divide(ROOM, 2)).all()
        )
    for one, other in combinations(poses.values(), 2):
        assert (np.abs((one[:3] - other[:3]) @ from_quaternion(one[3:])) > article.sides).any()


@few
@seeds
def test_each_article_of_a_stack_lies_just_above_the_last_within_their_room(seed):
    rng = np.random.default_rng(seed)
    articles, top = [ObjectSet("train").draw_packable(rng) for _ in range(3)], 0
    for corners in corners_of(articles, stacked_goods(articles, ROOM, rng)):
        assert -1e-9 < corners[:, 2].min() - top < 0.002 and (np.abs(corners[:, :2]) < np.divide(ROOM, 2) + 1e-9).all()
        top = corners[:, 2].max()


@pytest.mark.parametrize("degrees", [0, 25, 70])
def test_a_slit_that_is_narrower_than_a_cell_is_marked(degrees):
    middle = Box((0.046, 0.06, 0.03), (0.02, -0.02), degrees)
    bars = [Box((0.022, 0.06, 0.03), middle.at + middle.rotation[:2, 0] * x, degrees) for x in (-0.012, 0.012)]
    top = capture_of([view(bars)]).top
    places = top.position(*np.nonzero(top.gaps)) + top.center[:2]
    across, along, _ = middle.local(np.column_stack([places, np.zeros(len(places))])).T
    assert np.abs(across).max() < 0.003 and np.ptp(along) > 0.035


@pytest.mark.parametrize("noise", [0, 0.001, 0.002])
def test_noise_on_a_whole_face_is_not_taken_for_slits(noise):
    depth = render([Box((0.12, 0.1, 0.03), (0, 0))])[0]
    top = capture_of([DepthView(depth + np.random.default_rng(0).normal(0, noise, depth.shape), K, POSE)]).top
    assert top.gaps is None or top.gaps.sum() < 15  # Of the face's 3,000 cells.
