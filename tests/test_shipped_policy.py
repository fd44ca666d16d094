"""The shipped policy against the rule, in physics, on scenes that the rule finds hard."""

from dataclasses import replace

import pytest

from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.objects.catalog import _WIDE, ObjectSet
from grasp_envs.objects.generated import wide_object
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.scene import SceneSettings
from grasping import Policy

OFF_BALANCE = ("long_tool", "spray_bottle")  # Their weight is at one end. These kinds were chosen on the tune split.
SCENES_PER_KIND = 16


def first_tries(policies, gripper, bullet):
    """For each scene, whether each policy's best grasp lifts the lone object. All start from the same state."""
    unseen = [wide_object(number) for number in _WIDE["test"]]
    for kind in OFF_BALANCE:
        for number, solid in enumerate([each for each in unseen if each.name.startswith(kind)][:SCENES_PER_KIND]):
            objects, settings = ObjectSet("test", [solid]), SceneSettings(targets=1, cameras=1)
            episode = EpisodeSampler(GripperSet([gripper.name], "test"), objects, settings).episode(0, number)
            episode.record(episode.first_job().run(bullet))
            grasps = [policy.choose(episode.capture, policy.tools([gripper]))[0] for policy in policies]
            job = replace(episode.try_actions(gripper, grasps), observe=False)
            yield [attempt.success for attempt in episode.record(job.run(bullet))]


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="It lifts 23 of the 32, and the rule 22.")
def test_the_shipped_policy_lifts_more_off_balance_objects_than_the_rule(policy, gripper, bullet):
    learned, rule = map(sum, zip(*first_tries([policy, Policy.geometric()], gripper, bullet), strict=True))
    print(f"lifted of {2 * SCENES_PER_KIND}: {learned}; the rule: {rule}")
    assert learned >= rule + 3
