"""`init_mapping`: what each part of a changed scene was, where its name and size do not tell."""

import re
from collections.abc import Sequence

import attrs

from kerasrl.settings.conversion import typed
from kerasrl.settings.validation import SettingError

NEW = "new"
_PLACES = re.compile(r"([0-9]{1,6})(?: *- *([0-9]{1,6}))?")
_NEW_ONES = re.compile(rf"(?:([0-9]{{1,6}}) +)?{NEW}")

Origins = tuple[int | None, ...]
"""For each place, the place that it had before, or None if it is new."""


@attrs.frozen(kw_only=True, field_transformer=typed)
class InitMapping:
    """Keys are today's names. A list gives each of today's places its old one: [0-3, 2 new, 4].

    Attributes:
        sensors: The old sensor's name or position, or "new".
        readings: By sensor. A list for one frame or one ray is repeated for the others.
        choices: By the number of the branch.
    """

    sensors: dict[str, str] = attrs.field(factory=dict)
    readings: dict[str, list[str]] = attrs.field(factory=dict)
    continuous_actions: list[str] | None = None
    branches: list[str] | None = None
    choices: dict[str, list[str]] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        lists: dict[tuple[str, ...], list[str] | None] = {
            ("continuous_actions",): self.continuous_actions,
            ("branches",): self.branches,
            **{("readings", name): items for name, items in self.readings.items()},
            **{("choices", name): items for name, items in self.choices.items()},
        }
        for key, items in lists.items():
            try:
                read_origins(items or [])
            except ValueError as error:
                raise SettingError(key, str(error)) from None


def read_origins(items: Sequence[str]) -> Origins:
    origins: list[int | None] = []
    for item in items:
        if found := _NEW_ONES.fullmatch(item):
            origins += [None] * int(found[1] or 1)
        elif (found := _PLACES.fullmatch(item)) and int(found[1]) <= int(found[2] or found[1]):
            origins += range(int(found[1]), int(found[2] or found[1]) + 1)
        else:
            raise ValueError(f"has {item!r}. Write old places and new ones, as in [0-3, 2 new, 4].")
    kept = [origin for origin in origins if origin is not None]
    if len(set(kept)) < len(kept):
        raise ValueError("names an old place twice. Write new for one of the two.")
    return tuple(origins)


def write_origins(origins: Origins) -> str:
    """The list, in YAML, that `read_origins` reads."""
    runs: list[list[int | None]] = []
    for origin in origins:
        if runs and origin == (None if runs[-1][-1] is None else runs[-1][-1] + 1):
            runs[-1].append(origin)
        else:
            runs.append([origin])

    def written(run: list[int | None]) -> str:
        if run[0] is None:
            return f"{len(run)} {NEW}" if len(run) > 1 else NEW
        return f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])

    return f"[{', '.join(map(written, runs))}]"
