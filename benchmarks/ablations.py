"""The network with one input taken away at a time. Each is trained through `--model`, like a user's own.

The weights that read that input start at zero. Training shows them only zeros, so they stay there, and acting is blind
to the input too.
"""

from grasping.models.stored.two_stage_inputs import NEAR_CHANNELS
from grasping.models.stored.two_stage_model import TwoStage


class WithoutSceneNetwork(TwoStage):
    """Only the hand-made features are left of the scene."""

    architecture = "ablation-without-scene-network"

    def __init__(self, model_type):
        super().__init__(model_type)
        for name in ("scene", "wide", "near"):
            self.stacks[name][0].weight.data.zero_()

    def batch(self, *arguments, **keywords):
        batch = super().batch(*arguments, **keywords)
        return batch._replace(wide=0 * batch.wide, near=0 * batch.near)


class WithoutFingerFeatures(TwoStage):
    """It still starts from the rule's score, which sums those features up."""

    architecture = "ablation-without-finger-features"

    def __init__(self, model_type):
        super().__init__(model_type)
        for name in ("coarse_finger", "finger"):
            self.stacks[name][0].weight.data.zero_()

    def batch(self, *arguments, **keywords):
        batch = super().batch(*arguments, **keywords)
        batch.rows.fingers.zero_()
        return batch


class WithoutGripperImage(TwoStage):
    architecture = "ablation-without-gripper-image"

    def __init__(self, model_type):
        super().__init__(model_type)
        self.stacks["kernel"][0].weight.data[:, :-2] = 0  # The last two inputs are each pixel's place.
        self.stacks["near"][0].weight.data[:, NEAR_CHANNELS:] = 0

    def batch(self, *arguments, **keywords):
        batch = super().batch(*arguments, **keywords)
        batch.kernel[..., :-2] = batch.near[..., NEAR_CHANNELS:] = 0
        return batch
