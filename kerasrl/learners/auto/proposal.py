"""Where `kerasrl init` proposes `auto`, and what it writes."""

from kerasrl.learners.algorithm import Game, Proposal


def _suits(game: Game) -> bool:
    return game.is_unity and game.has_only_vectors and not (game.has_rivals or game.has_groups)


PROPOSAL = Proposal(
    suits=_suits,
    lines=[
        ("trainer_type: auto", "nothing to tune; ppo needs more steps, but less time for each"),
        ("max_steps: 200000", "decisions of all agents together"),
        ("# To end the run once the score has stopped rising:", ""),
        ("# stop_on_plateau: true", ""),
        ("# If the agent must remember what it saw:", ""),
        ("# network_settings: {memory: {memory_size: 128, sequence_length: 16}}", ""),
    ],
    otherwise="Try it with `--trainer auto` too, which often needs fewer steps.",
)
