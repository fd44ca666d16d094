"""Two ways to keep a loaded model sound while it is fine-tuned on a few attempts.

`Rehearsal` keeps what it knew. Beside each batch, the model is asked about made-up scenes, and held to the answers that
it gave when it was loaded. The scenes are only drawn, not simulated, so this needs no PyBullet.

`Siblings` lets a robot's attempt speak for other grasps on the same object. A log holds only the policy's best grasps.
If those fail, the network could learn that just they do, and offer the same grasp a little off centre. But what a
camera cannot see, such as weight or friction, goes for the whole object. For the same reason the object's other
grasps must rise and fall with the one that was tried. Otherwise its corners would be left as its best places.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import huber_loss

from grasp_envs.attempt import Attempt
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.transforms import Z, rotation_about, to_quaternion
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.generated import household_object
from grasp_envs.objects.solid import Solid
from grasp_envs.planning.candidates import find_candidates
from grasp_envs.planning.grid import ActionGrid
from grasp_envs.planning.segments import parts_of
from grasp_envs.sim.scene import SceneSettings, draw_scene
from grasping.models.model import Model
from grasping.models.network import Network
from grasping.planner.policy import Policy
from grasping.planner.search import Pass
from grasping.replay.store import ReplayStore
from grasping.training.examples import Sample
from grasping.training.exploration import at_any_height, epsilon_greedy

_MAX_SCENES = 60  # How many scenes are rehearsed. Each takes a decision's time to make.
_STEPS_PER_SCENE = 3  # They are added as gradient steps go by, so that a short run does not wait for them all.
_OBJECTS = 5  # In each scene, as in the default protocol.
_SPREAD = 0.12  # [m] They lie up to this far from its middle, which keeps them in the workspace.
_TRAINING_OBJECTS = 900  # The household objects with lower numbers are the training split.
_GRIPPERS = 10  # How many generated hands take turns. Each takes time to build.
_CUPS = ("suction_30", "suction_20")
_CUP_TURN = 3  # One of those has every third scene.
_GRASPS_PER_SCENE = 64  # How many of a scene's grasps are rehearsed.
_EXPLORING_SHARE = 0.5  # Half of them are drawn at random, so that poor grasps keep their low scores too.

_SWAPPED_SHARE = 0.5  # This share of the time a sibling stands in for a real attempt, which so still counts most.
_SIBLINGS = 12  # How many are drawn for each attempt.
_TEMPERATURE = 1.5  # [logits] How far from the best grasp they stray.
_COUSINS = 16  # So many more are drawn evenly from all grasps on the object, good or poor, and keep their order.
_MAX_ATTEMPTS = 1000  # Only so many attempts get siblings. A longer log holds enough different grasps of its own.


class Rehearsal:
    def __init__(self, loaded: Model) -> None:
        self.loaded = loaded
        self._scenes = 0
        self._examples: list[Any] = []
        self._answers: list[np.ndarray] = []

    def sample(self, count: int, step: int, rng: np.random.Generator) -> tuple[list[Any], np.ndarray]:
        """Examples, and the loaded model's answers for them."""
        while self._scenes < min(step // _STEPS_PER_SCENE + 1, _MAX_SCENES):
            self._add_scene(self._scenes)
            self._scenes += 1
        chosen = rng.integers(len(self._examples), size=count)
        return [self._examples[i] for i in chosen], np.array([self._answers[i] for i in chosen], np.float32)

    @torch.no_grad()
    def _add_scene(self, number: int) -> None:
        rng, grid = np.random.default_rng(number), ActionGrid(num_open_scale=3)
        solids = [household_object(int(rng.integers(_TRAINING_OBJECTS))) for _ in range(_OBJECTS)]
        scene = draw_scene(solids, SceneSettings(cameras=1 + number % 2, noise="mixed"), rng)
        capture = scene.look({n: _lying_flat(solid, rng) for n, solid in enumerate(solids)}, 0)
        policy = Policy(self.loaded, grid=grid)
        search = policy.search(capture, policy.tools([self._tool(number)]))
        search.look(Pass())
        if chosen := epsilon_greedy(search, _GRASPS_PER_SCENE, _EXPLORING_SHARE, rng, seeks_doubt=False):
            (block,) = search.ranking.blocks
            examples = list(self.loaded.examples(block.candidates.only([row for row, _ in chosen])))
            self._examples += examples
            self._answers += list(self.loaded.outputs(examples).cpu().numpy())

    def _tool(self, scene: int) -> Gripper:
        """Only of a kind that the loaded model knows."""
        if self.loaded.knows_cups and (scene % _CUP_TURN == _CUP_TURN - 1 or not self.loaded.knows_hands):
            return Gripper.load(_CUPS[scene % len(_CUPS)])
        return Gripper.load(f"generated_train_{scene % _GRIPPERS}")


class _Family(NamedTuple):
    """Other grasps on one attempt's object."""

    siblings: list[Any]
    cousins: list[Any]
    leads: np.ndarray  # For each cousin, by how much the loaded model's outputs for the first sibling exceed its own.


class Siblings:
    """An attempt's siblings are other grasps on its object that the `loaded` model rates well."""

    def __init__(self, loaded: Model, replay: ReplayStore) -> None:
        self._loaded, self._replay = loaded, replay
        self._families: dict[int, _Family | None] = {}

    def swapped_in(self, batch: Sample, rng: np.random.Generator) -> list[Any]:
        """The batch's examples, with a sibling in place of some of the real attempts."""
        examples = list(batch.examples)
        for place, number in enumerate(batch.ids.tolist()):
            if (family := self._of(number)) and rng.random() < _SWAPPED_SHARE:
                examples[place] = family.siblings[rng.integers(len(family.siblings))]
        return examples

    def disorder(self, model: Model, batch: Sample, rng: np.random.Generator) -> torch.Tensor | float:
        """A loss for how far the model has changed the order of the grasps on the real attempts' objects."""
        families = [family for number in batch.ids.tolist() if (family := self._of(number))]
        if not families:
            return 0.0
        drawn = [(family, rng.integers(len(family.cousins))) for family in families]
        pairs = [*(family.siblings[0] for family in families), *(family.cousins[i] for family, i in drawn)]
        siblings, cousins = model.outputs(pairs).float().chunk(2)
        return huber_loss(siblings - cousins, model.tensor(np.array([family.leads[i] for family, i in drawn])))

    def _of(self, number: int) -> _Family | None:
        if number not in self._families and len(self._families) < _MAX_ATTEMPTS:
            attempt = self._replay.read([number]).get(number)
            self._families[number] = self._draw(attempt, number) if attempt and attempt.source == "real" else None
        return self._families.get(number)

    @torch.no_grad()
    def _draw(self, attempt: Attempt, seed: int) -> _Family | None:
        height_map = attempt.capture.project(attempt.approach)
        position, _ = height_map.from_world(attempt.position, attempt.yaw)
        parts, openings = parts_of(height_map), [attempt.opening]
        own_object = parts == parts[height_map.nearest_cells(position[:2])]
        candidates = find_candidates(height_map, openings, ActionGrid().yaws(openings), focus=own_object)
        if not len(candidates):
            return None
        rng = np.random.default_rng(seed)
        good = np.argsort(-(self._loaded.score(candidates) / _TEMPERATURE + rng.gumbel(size=len(candidates))))
        drawn = candidates.only(good[:_SIBLINGS])
        if isinstance(self._loaded, Network):  # It chooses the height too, and would only go a little higher.
            drawn = at_any_height(drawn, rng)
        siblings = list(self._loaded.examples(drawn))
        cousins = list(self._loaded.examples(candidates.only(rng.permutation(len(candidates))[:_COUSINS])))
        outputs = self._loaded.outputs([siblings[0], *cousins]).float().cpu().numpy()
        return _Family(siblings, cousins, outputs[0] - outputs[1:])


def _lying_flat(solid: Solid, rng: np.random.Generator) -> np.ndarray:
    """A pose on the table, with one of its principal axes upright."""
    rotation = rotation_about(Z, rng.uniform(0, 2 * np.pi)) @ np.roll(np.eye(3), rng.integers(3), axis=0)
    lowest = (all_vertices(solid.pieces) @ rotation[2]).min()
    return np.array([*rng.uniform(-_SPREAD, _SPREAD, 2), -lowest, *to_quaternion(rotation)])
