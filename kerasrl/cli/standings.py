"""The result of `kerasrl compare`, as JSON's data and as a table made from that."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kerasrl.evaluation.ranking import Placing, Ranking

Report = Mapping[str, Any]


def describe_ranking(ranking: Ranking, models: Sequence[Path]) -> dict[str, Any]:
    ranks = {placing.model: rank for rank, placing in enumerate(ranking.placings, 1)}

    def row(placing: Placing) -> dict[str, Any]:
        figures = (
            {"rating": placing.value, "games": placing.episodes, "points": placing.point_share}
            if ranking.measure == "rating"
            else {
                "mean_reward": placing.value,
                "episodes": placing.episodes,
                "mean_length": placing.mean_length,
                "statistics": placing.statistics,
            }
        )
        return {
            "rank": ranks[placing.model],
            "model": str(models[placing.model]),
            **figures,
            "confidence_interval": placing.interval,
            "tied_with": [ranks[other] for other in placing.ties],
        }

    return {
        "by": ranking.measure,
        "by_returns": ranking.by_returns,
        "models": [row(placing) for placing in ranking.placings],
        "unplayed": [str(path) for model, path in enumerate(models) if model not in ranks],
        "matches": [
            {
                "first": ranks[x.first],
                "second": ranks[x.second],
                "points": x.share,
                "games": x.games,
            }
            for x in ranking.matches
        ],
    }


def table_lines(report: Report) -> Iterator[str]:
    rows, is_rated = report["models"], report["by"] == "rating"
    names = _short_names([row["model"] for row in rows])
    manner = "drawn" if report["sample"] else "the likeliest"
    how = "rating, from a round robin with sides swapped" if is_rated else "mean reward"
    yield f"Ranked by {how}. Actions were {manner}."
    if report["by_returns"]:
        yield "The last reward does not tell who won, so the higher return did."
    if not report["complete"]:
        yield "Play was stopped early, so these are the results so far."
    figures = ("Rating", "Games", "Points") if is_rated else ("Reward", "Episodes", "Length")
    header = ["Rank", "Model", figures[0], "95% interval", *figures[1:], "Cannot be told from"]
    cells = [header, *(_cells(row, name) for row, name in zip(rows, names, strict=True))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for line in cells:
        aligned = zip(line, "><>>>><", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in aligned).rstrip()
    yield ""
    if rivals := rows[0]["tied_with"]:
        which = f"rank{'s' if len(rivals) > 1 else ''} {_ranges(rivals)}"
        yield f"{names[0]} leads, but cannot be told from {which}. More --episodes may part them."
    elif len(rows) > 1:
        yield f"{names[0]} is better than every other."
    if report["unplayed"]:
        yield f"Without a result: {', '.join(report['unplayed'])}"
    for level, opponent in report.get("opponents", {}).items():
        rank = opponent["rank"]
        yield f"{level}: {names[rank - 1]} (rank {rank}) is in {', '.join(opponent['files'])}"


def _cells(row: Report, name: str) -> list[str]:
    if "rating" in row:
        value, digits, rest = row["rating"], 0, [str(row["games"]), f"{row['points']:.0%}"]
    else:
        value, digits = row["mean_reward"], 3
        rest = [str(row["episodes"]), f"{row['mean_length']:.1f}"]
    interval = " to ".join(f"{end:.{digits}f}" for end in row["confidence_interval"] or ())
    ties = _ranges(row["tied_with"])
    return [str(row["rank"]), name, f"{value:.{digits}f}", interval, *rest, ties]


def _short_names(models: Sequence[str]) -> list[str]:
    """Without the folders that all share."""
    paths = [Path(model) for model in models]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [str(Path(*path.parts[shared:])) for path in paths]


def _ranges(ranks: Sequence[int]) -> str:
    """As in "1, 3-5"."""
    groups = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in group] for _, group in groups]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
