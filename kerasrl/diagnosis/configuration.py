"""Settings under which a behavior cannot learn."""

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.checks import Progress, Subject
from kerasrl.settings.hyperparameters import PPOSettings, ReplaySettings


def deterministic_learning(subject: Subject) -> str | None:
    """A greedy head explores by other means than sampling, and cloning does not play."""
    settings, algorithm = subject.settings, subject.settings.algorithm
    explores_by_sampling = algorithm.head != "greedy" and not algorithm.is_offline
    if not (settings.network_settings.deterministic and explores_by_sampling):
        return None
    use = subject.terms(
        unity="tick Deterministic Inference in Behavior Parameters to use them",
        python="kerasrl evaluate plays with them",
    )
    return (
        f"'{subject.name}' learns with deterministic, so it never tries another action than its "
        "likeliest, and hardly learns. Train without --deterministic and "
        f"network_settings.deterministic. Every export has deterministic outputs anyway: {use}."
    )


class UnfilledBuffer:
    """`max_steps` comes before the first update."""

    topic = "the buffer"

    def __init__(self, trainer: Progress) -> None:
        self._trainer = trainer
        self._first_updates = trainer.updates

    def look(self, delivery: Delivery) -> None:
        """The settings and the trainer's counts say it all."""

    def finding(self, *, is_over: bool) -> str | None:
        trainer, settings = self._trainer, self._trainer.settings
        if trainer.updates > self._first_updates:
            return None
        given, left = settings.hyperparameters, settings.max_steps - trainer.first_step
        if isinstance(given, PPOSettings):
            key, needed = "buffer_size", given.buffer_size
            # The padding of short sequences counts too, so with memory it may fill far sooner.
            memory = settings.network_settings.memory
            is_early = memory and trainer.step < settings.max_steps
            is_short = needed >= left * (memory.sequence_length if memory and is_early else 1)
        elif isinstance(given, ReplaySettings):
            key = "buffer_init_steps" if given.buffer_init_steps else "batch_size"
            needed = getattr(given, key)
            is_short = needed >= settings.max_steps
        else:
            return None
        if not is_short:
            return None
        steps = f"max_steps is {settings.max_steps:,}"
        if trainer.first_step:
            steps += f", of which this resume has {left:,} left"
        return (
            f"'{trainer.name}' has a buffer that never fills: an update waits for a {key} of "
            f"{needed:,} steps, but {steps}. So it learns nothing. Raise max_steps to many times "
            f"{key}, or lower {key}."
        )
