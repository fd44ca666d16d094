"""Choosing the action that leads a training episode on, when values are learned."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.grasp import Action
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.segmentation import covered_shares, owners
from grasping.models.values.features import distances_from
from grasping.planner.candidates import best_of, best_on_each_object
from grasping.planner.menu import MOST_GRASPS, Menu
from grasping.planner.passes import straight_pass
from grasping.planner.policy import Policy
from grasping.planner.search import Request, Search
from grasping.training.hindsight import Moment

_PUSHING_SHARE = 0.6
"""Of the exploring steps, where a push is possible."""
_DIGGING_SPREAD = 0.04
"""Exploring while digging grows less likely by a factor of e over this distance from the target [m]."""


class Lead(NamedTuple):
    action: Action
    explores: bool
    choices: dict[str, np.ndarray]
    """As labels."""
    moment: Moment

    def recorded_in(self, attempt: Attempt, episode: Episode) -> Attempt:
        """Its attempt, with all that the values learn from."""
        moment = self.moment._replace(lifted=episode.steps[-1].trial.object if attempt.success else None)
        return replace(attempt, labels={**attempt.labels, **self.choices, **moment.to_labels()})


def choose_lead(policy: Policy, episode: Episode, epsilon: float, pushes: bool, digs: bool) -> Lead | None:
    """From straight above. When it `digs`, the simulator stands in for a user who marks a target."""
    if episode.capture is None:
        return None
    capture, rng, hand = episode.capture, episode.rng, episode.grippers[0]
    search = Search(policy.scorer, policy.calibration, capture, Request())
    straight = straight_pass(capture, search.terrain, policy.options([hand]), policy.grid)
    found = [search.score(*each) for each in straight]
    menu = Menu(capture, search.terrain, best_on_each_object(found, MOST_GRASPS, partial(best_of, found)))
    if pushes and not hand.is_cup:
        menu.add_pushes(hand)
    if not len(menu):
        return None

    moment, choices = Moment(owners(episode.scene, episode.poses, capture.top)), menu.choices(policy.calibration)
    if digs and (episode.wanted is None or not moment.visible(episode.wanted)):
        episode.wanted = _most_covered(episode, moment)
    if episode.wanted is None:
        worth, nearness = policy.foresight(pushes).worth(search.terrain, choices), np.ones(len(menu))
    else:
        wanted = moment.owners == episode.wanted
        worth = -policy.foresight(pushes).motions(search.terrain, choices, wanted)
        nearness = np.exp(-distances_from(wanted)[capture.top.nearest_cells(choices.contact)] / _DIGGING_SPREAD)
    explores = bool(rng.random() < epsilon)
    number = _drawn(choices.is_push, nearness, rng) if explores else int(worth.argmax())
    action = menu.push(number) if choices.is_push[number] else search.grasp(menu.grasps[number])
    assert action is not None
    return Lead(action, explores, choices.to_labels(number), moment._replace(wanted=episode.wanted))


def _most_covered(episode: Episode, moment: Moment) -> int | None:
    assert episode.capture is not None
    shares = covered_shares(episode.scene, episode.poses, episode.capture.top)
    return max(filter(moment.visible, shares), key=shares.__getitem__, default=None)


def _drawn(is_push: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> int:
    """First the kind of action, since there are many more pushes than grasps."""
    of_kind = is_push == (rng.random() < _PUSHING_SHARE)
    weights = weights * of_kind if of_kind.any() else weights
    return int(rng.choice(len(weights), p=weights / weights.sum()))
