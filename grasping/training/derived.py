"""The settings that follow from others when no flag gives them. None depends on a clock, so seeds reproduce."""

import math
from dataclasses import replace

from loky import cpu_count

from grasping.training.settings import Settings

DERIVED = ("iter_per_epoch", "epoch", "exploration_epoch", "replay_buffer_size")
DEFAULT_MINUTES = 10.0
DEFAULT_CAPACITY = 50_000
_SAMPLES_PER_ATTEMPT = 16
_LEAST_OFFLINE_STEPS = 300
"""Fewer do not move a model far, however few the attempts."""
_ATTEMPTS_PER_CORE_SECOND = 8
_EXPLORING_SHARE = 0.5


def completed(settings: Settings, stored_attempts: int, first_epoch: int) -> Settings:
    """With every open choice made."""
    if settings.iter_per_epoch is None:
        settings = replace(settings, iter_per_epoch=steps_per_epoch(settings))
    if settings.epoch is None and settings.minutes is None and settings.learn_only:
        settings = replace(settings, epoch=first_epoch + _offline_epochs(settings, stored_attempts))
    elif settings.epoch is None and settings.minutes is None:
        settings = replace(settings, minutes=DEFAULT_MINUTES)
    if settings.exploration_epoch is None:
        settings = replace(settings, exploration_epoch=max(round(_EXPLORING_SHARE * _expected_epochs(settings)), 1))
    return replace(settings, replay_buffer_size=settings.replay_buffer_size or DEFAULT_CAPACITY + stored_attempts)


def steps_per_epoch(settings: Settings) -> int:
    return math.ceil(_SAMPLES_PER_ATTEMPT * settings.attempts_per_epoch / settings.batch_size)


def _offline_epochs(settings: Settings, stored_attempts: int) -> int:
    steps = max(_SAMPLES_PER_ATTEMPT * stored_attempts / settings.batch_size, _LEAST_OFFLINE_STEPS)
    return math.ceil(steps / (settings.iter_per_epoch or steps))


def _expected_epochs(settings: Settings) -> float:
    cores = settings.workers if settings.ray_address else min(settings.workers, cpu_count())
    attempts = (settings.minutes or math.inf) * 60 * _ATTEMPTS_PER_CORE_SECOND * cores
    return min(attempts / settings.attempts_per_epoch, settings.epoch or math.inf, 1e9)
