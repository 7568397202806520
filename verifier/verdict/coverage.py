"""Which changed lines the new version ran."""

from __future__ import annotations

from collections.abc import Mapping

from verifier.diffs.changed_code import Piece, changed_pieces
from verifier.execution.runner import Watches
from verifier.execution.tree_plan import Layout
from verifier.records.run import Run
from verifier.report import ChangedLines
from verifier.versions import Version


class Coverage:
    def __init__(self, before: Version, after: Version, layout: Layout) -> None:
        paths = set(after.replaced) | set(before.replaced)
        if before.root != after.root:
            paths.update(layout.code)
        self._twins = after.twins
        self._pieces: list[tuple[str, Piece]] = []
        for path in sorted(path for path in paths if path.endswith(".py")):
            old, new = before.read(path) or b"", after.read(path)
            if new is not None and new != old:
                self._pieces += [(path, piece) for piece in changed_pieces(old, new)]

    @property
    def watches(self) -> Watches:
        watches: dict[str, list[tuple[int, ...]]] = {}
        for number, (path, piece) in enumerate(self._pieces):
            watch = (number, piece.line, piece.column, piece.end_line, piece.end_column, piece.exact)
            watches.setdefault(path, []).append(watch)
        return watches

    def lines(self, run: Run, last_gradient: Mapping[int, int]) -> tuple[ChangedLines, ...]:
        """`last_gradient` has the order of the last compared gradient, by the id of its process."""
        ran: dict[int, bool] = {}
        for process in run.processes:
            for order, event in process.others:
                if event["event"] == "ran":
                    # A process without gradients, such as a loader's worker, feeds those that have them.
                    in_time = order < last_gradient.get(id(process), -1) if process.passes else bool(last_gradient)
                    ran[event["watch"]] = ran.get(event["watch"], False) or in_time
        used = {self._pieces[number][0] for number in ran}
        idle_twins = set(self._twins) - (used & set(self._twins) or set(self._twins[-1:]))
        merged: dict[tuple[str, int, int], tuple[bool, bool]] = {}
        for number, (path, piece) in enumerate(self._pieces):
            if path not in idle_twins:
                key = (path, piece.line, piece.end_line)
                so_far = merged.get(key, (True, True))
                merged[key] = (so_far[0] and number in ran, so_far[1] and ran.get(number, False))
        return tuple(ChangedLines(*key, *flags) for key, flags in merged.items())
