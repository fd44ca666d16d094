"""The three ways to train. An epoch is one step in every simulator, and the gradient steps that go with it."""

from grasping.planner.policy import Policy
from grasping.training.bookkeeper import Bookkeeper
from grasping.training.collector import Collector
from grasping.training.learner import Learner
from grasping.training.settings import Settings


def online(settings: Settings, collector: Collector, learner: Learner, books: Bookkeeper) -> None:
    """Try grasps, and learn from them."""
    for epoch in books.epochs():
        collector.start(learner.policy(), settings.epsilon(epoch))
        if settings.overlap and len(books.replay):
            losses = learner.fit()  # While the workers try their grasps.
            attempts = books.store(collector.finish())
        else:
            attempts = books.store(collector.finish())
            losses = learner.fit()
        learner.end_epoch(attempts)
        books.end_epoch(attempts=attempts, losses=losses, timing=collector.timing)


def collect(settings: Settings, collector: Collector, policy: Policy, books: Bookkeeper) -> None:
    """Only try grasps, with a policy that stays as it is."""
    for epoch in books.epochs():
        collector.start(policy, settings.epsilon(epoch))
        attempts = books.store(collector.finish())
        books.end_epoch(attempts=attempts, timing=collector.timing)


def offline(learner: Learner, books: Bookkeeper) -> None:
    """Only learn, from stored attempts."""
    learner.preload()
    for _ in books.epochs():
        losses = learner.fit()
        books.end_epoch(losses=losses, validation={"validation_loss": learner.validate()})


def warm_up(settings: Settings, collector: Collector, policy: Policy, books: Bookkeeper) -> None:
    """Before the first epoch of `online`: seed the buffer with a baseline's attempts."""
    wanted = min(settings.warmup_attempts, settings.replay_buffer_size or 0)
    while len(books.replay) < wanted and books.schedule.has_time():
        collector.start(policy, settings.min_epsilon)
        books.store(collector.finish())
        books.save()
        books.display.show(
            f"warm-up: {len(books.replay)} of {wanted} attempts by the {settings.warmup_policy} policy", 0
        )
