"""The checkpoints that a run has, and the rule for which of them to keep."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from kerasrl.checkpoints.manifests import Entry


@attrs.frozen
class History:
    """What led to the present state, as far as it is on the disk.

    Attributes:
        checkpoints: Each behavior's, oldest first. It has at least one.
        held: The one that was handed to an evaluation last, and may turn out the best.
    """

    checkpoints: Mapping[str, Sequence[Entry]] = attrs.field(factory=dict)
    held: Entry | None = None

    @property
    def current(self) -> dict[str, Entry]:
        return {behavior: entries[-1] for behavior, entries in self.checkpoints.items()}

    def entries(self, behavior: str) -> Sequence[Entry]:
        return self.checkpoints.get(behavior, ())

    def numbered(self, behavior: str) -> list[Entry]:
        """The last `keep_checkpoints` steps, each by its newest checkpoint, oldest first."""
        entries = self.entries(behavior)
        steps = list({entry.step: entry for entry in entries if entry.is_numbered}.values())
        return steps[-entries[-1].keep :] if entries and entries[-1].keep > 0 else steps

    def best(self, behavior: str) -> Entry | None:
        return _last_best(self.entries(behavior))

    def extended(self, written: Mapping[str, Entry], held: str | None = None) -> "History":
        """`held` names the behavior whose new checkpoint takes the place of the one held so far."""
        longer = {name: [*self.entries(name), entry] for name, entry in written.items()}
        return History({**self.checkpoints, **longer}, self.held if held is None else written[held])

    def with_held_as_best(self) -> "History":
        return History(
            {
                behavior: [attrs.evolve(x, is_best=True) if x is self.held else x for x in entries]
                for behavior, entries in self.checkpoints.items()
            }
        )

    def pruned(self) -> "History":
        """Only what a numbered, best or held checkpoint, or a fall-back, needs.

        So that --resume-step finds all behaviors at one moment, each also keeps its companions:
        what it saved along with the others' numbered and best checkpoints. Keeping them all would
        take room by the square of the number of behaviors, so it keeps about as many as it has
        checkpoints of its own. Between two behaviors that are set alike, that is all of them.
        """
        own = {
            behavior: _serials([*self.numbered(behavior), self.best(behavior)])
            for behavior in self.checkpoints
        }
        milestones = set[int]().union(*own.values())
        kept = {}
        for behavior, entries in self.checkpoints.items():
            shared = [
                e for e in entries if e.serial in milestones and e.serial not in own[behavior]
            ]
            keep = entries[-1].keep if entries[-1].keep > 0 else len(own[behavior])
            companions = shared[-keep - 1 :]
            # If the newest save is damaged, the one before it is needed, with its best.
            fall_backs = [*entries[-2:], _last_best(entries[:-1])]
            serials = own[behavior] | _serials([*companions, *fall_backs, self.held])
            kept[behavior] = [entry for entry in entries if entry.serial in serials]
        return History(kept, self.held)


def _last_best(entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.is_best), None)


def _serials(entries: Iterable[Entry | None]) -> set[int]:
    return {entry.serial for entry in entries if entry}
