"""Has a trainer go on from where `mlagents-learn` left its behavior."""

import logging

from kerasrl.checkpoints.handovers import Handover
from kerasrl.checkpoints.resuming import CannotResume
from kerasrl.mlagents.importing import load_actor
from kerasrl.mlagents.learner_state import LearnerState, trainer_type_of
from kerasrl.mlagents.progress import RATING
from kerasrl.mlagents.torch_files import read_torch_file
from kerasrl.settings import CheckpointSettings
from kerasrl.training.scheduling.league import League
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

_DIFFERENCES_SHOWN = 8


def take_over(
    trainer: Trainer, handover: Handover, league: League | None, run: CheckpointSettings
) -> None:
    """Says in one line what was carried over, and what could not be.

    Raises:
        CannotResume: The actor, the scene or the algorithm is another than ML-Agents trained.
    """
    saved, settings = read_torch_file(handover.path), trainer.settings
    was = trainer_type_of(saved)
    if was == settings.trainer_type:
        differences = load_actor(handover.path, saved, trainer.variables, trainer.policy)
    else:
        differences = [f"trainer_type is {was} there and {settings.trainer_type} here"]
    if differences:
        listing = "".join(f"  {line}\n" for line in differences[:_DIFFERENCES_SHOWN])
        raise CannotResume(
            f"'{trainer.name}' cannot be resumed, since ML-Agents trained another network in "
            f"{handover.path}:\n{listing}Use the scene, trainer_type and network_settings of that "
            "run. Or, if the scene has grown or you want --trainer auto,",
            run_id=run.run_id,
            results_dir=run.results_dir,
        )

    taken, missed = ["the actor"], []
    taken += ["the normalizers"] if trainer.policy.preprocessor.normalizers else []
    if trainer.learner:
        state = LearnerState(saved, trainer.variables, trainer.policy)
        state.load(settings, handover.statistics)
        taken, missed = taken + state.taken, state.missed
    if league:
        league.rating.elo = handover.statistics.get(RATING, league.rating.elo)
        (taken if RATING in handover.statistics else missed).append("the rating")
        missed.append("the past opponents")
    take_progress(trainer, handover)
    logger.info(
        "Resuming '%s' from ML-Agents' step %d, with %s.%s",
        trainer.name,
        handover.step,
        ", ".join(taken),
        f" Not carried over, so starting afresh: {', '.join(missed)}." if missed else "",
    )


def take_progress(trainer: Trainer, handover: Handover) -> None:
    """Everything but the variables."""
    counters = trainer.state().counters
    if trainer.learner:
        # ML-Agents does not count its updates, and what matters is whether there were any.
        has_learned = any(optimizer.steps.numpy() for optimizer in trainer.learner.optimizers)
        counters["learner"]["updates"] = int(has_learned)
    trainer.restore_progress(handover.step, handover.reward, counters, {})
