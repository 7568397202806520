"""Which changed lines the new version ran."""

from __future__ import annotations

from collections.abc import Mapping

from verifier.diffs.change import Change
from verifier.records.run import Run
from verifier.report import ChangedLines


def changed_lines(change: Change, run: Run, last_gradient: Mapping[int, int]) -> tuple[ChangedLines, ...]:
    """`last_gradient` has the order of the last compared gradient, by the id of its process."""
    if not change.pieces:  # so any run of the version will do, even one that watched another change
        return ()
    ran: dict[int, bool] = {}
    for process in run.processes:
        for order, event in process.others:
            if event["event"] == "ran":
                # A process without gradients, such as a loader's worker, feeds those that have them.
                in_time = order < last_gradient.get(id(process), -1) if process.passes else bool(last_gradient)
                ran[event["watch"]] = ran.get(event["watch"], False) or in_time
    twins = change.after.twins
    used = {change.pieces[number][0] for number in ran}
    idle_twins = set(twins) - (used & set(twins) or set(twins[-1:]))
    merged: dict[tuple[str, int, int], tuple[bool, bool]] = {}
    for number, (path, piece) in enumerate(change.pieces):
        if path not in idle_twins:
            key = (path, piece.line, piece.end_line)
            so_far = merged.get(key, (True, True))
            merged[key] = (so_far[0] and number in ran, so_far[1] and ran.get(number, False))
    return tuple(ChangedLines(*key, *flags) for key, flags in merged.items())
