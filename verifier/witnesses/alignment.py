"""Tells a real difference between two versions from one of random draws, of layout, or of rounding that grew.

Runs are only spent on a difference that needs explaining:

1. If draws or parameters do not line up, both versions run again with keyed draws, and with fused parameters in parts.
2. The original runs again. That shows what does not repeat, and it keeps its gradients.
3. The new version runs on those gradients, so that each of its steps starts from the original's weights.
4. So does the original, one rounding step off. That measures the rounding noise of each tensor.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from verifier.comparison.compare import Repeatability, compare
from verifier.comparison.evidence import Comparison
from verifier.comparison.pairing import find_splits
from verifier.comparison.tolerance import Level
from verifier.diffs.change import Change
from verifier.execution.runner import Variation
from verifier.options import Options
from verifier.records.run import Run
from verifier.witnesses.cache import AS_WRITTEN, RunCache


@dataclass(frozen=True)
class Settled:
    comparison: Comparison
    actual: Run  # the run of the new version that was compared
    unrepeatable: str | None = None  # where two runs of the original differ, if that is why this one does


@dataclass(frozen=True)
class Aligner:
    runs: RunCache
    options: Options
    change: Change
    plan: Mapping[str, str] | None  # of the original's reference run; None for its plain one

    def first(self) -> Settled:
        """The two runs as they are."""
        new = self._new(AS_WRITTEN, "after")
        return Settled(self._compare(self._old(AS_WRITTEN, "before"), new), new)

    def settle(self) -> Settled:
        variation, settled = AS_WRITTEN, self.first()
        # Two draws that change places leave no trace in the generator. A repair has no reason to move one.
        may_reorder = self.plan is None and settled.comparison.has_drawn and settled.comparison.is_blatant
        if not settled.comparison.agrees and (settled.comparison.is_misaligned or may_reorder):
            variation, settled = self._realigned(settled)
        comparison = settled.comparison
        if comparison.agrees and not comparison.other_results:
            return settled
        old = self._old(variation, "before")
        again = self._old(variation._replace(repeats=True), "the original again")
        repeat = compare(old, again, self.options)
        known = Repeatability.of(old, again, repeat)
        repeat = compare(old, again, self.options, known=known) if known.state else repeat
        if repeat.is_blatant or again.outcome.ending is not old.outcome.ending:
            return replace(settled, unrepeatable=repeat.first_difference or "the end")
        steady = self._noted(Settled(self._compare(old, settled.actual, known), settled.actual), settled)
        if steady.comparison.is_blatant or steady.comparison.level is Level.SAME:
            return steady
        return self._noted(self._from_same_weights(variation, again, known, steady), settled)

    def _realigned(self, settled: Settled) -> tuple[Variation, Settled]:
        first = settled.comparison
        splits = find_splits(first.lost, first.gained)
        keyed = first.draws_differ or bool(first.other_starts) or (not splits and first.has_drawn)
        if not (keyed or splits):
            return AS_WRITTEN, settled
        variation = Variation(keyed, self.change.unshared_lines if keyed else (), splits)
        old, new = self._old(variation, "before, aligned"), self._new(variation, "after, aligned")
        if not (_is_sound(old, self._old(AS_WRITTEN, "before")) and _is_sound(new, settled.actual)):
            return AS_WRITTEN, settled
        if len(old.events("reseeded")) != len(new.events("reseeded")):  # that ties draws together, which keys undo
            first.draws_differ = True
            return AS_WRITTEN, settled
        comparison = self._compare(old, new)
        if (
            not (comparison.agrees or splits or first.is_misaligned or comparison.is_misaligned)
            and comparison.is_blatant
        ):
            return AS_WRITTEN, settled  # the draws were not the cause, and the program's own numbers say more
        done = ["random draws were aligned"] * keyed + ["fused parameters were compared in parts"] * bool(splits)
        comparison.notes += done
        return variation, Settled(comparison, new)

    def _from_same_weights(self, variation: Variation, again: Run, known: Repeatability, settled: Settled) -> Settled:
        following = variation._replace(follows=str(again.folder))
        twins = tuple(sorted(settled.comparison.twins.items()))
        new = self._new(following._replace(twins=twins), "after, from the same weights")
        if not _is_sound(new, settled.actual):
            return settled
        comparison, unrepeatable = self._compare(again, new, known), None
        if not comparison.agrees:
            own = tuple((number, number) for process in again.trainers for number in process.tensors)
            nudged = self._old(
                following._replace(twins=own, jitter=not known.is_noisy), "the original's rounding noise"
            )
            noise = compare(again, nudged, self.options)
            if _is_sound(nudged, again):
                comparison = self._compare(again, new, replace(known, noise=noise.gaps))
            if known.is_noisy and not comparison.agrees and not noise.agrees:
                unrepeatable = noise.first_difference
        if comparison.agrees and not settled.comparison.agrees:
            comparison.notes.append(
                "rounding differs between the runs, so each step was compared from the same weights"
            )
        return Settled(comparison, new, unrepeatable)

    def _noted(self, settled: Settled, earlier: Settled) -> Settled:
        settled.comparison.notes[:] = dict.fromkeys([*earlier.comparison.notes, *settled.comparison.notes])
        return settled

    def _old(self, variation: Variation, label: str) -> Run:
        return self.runs.run(self.change.before, label, plan=self.plan, variation=variation)

    def _new(self, variation: Variation, label: str) -> Run:
        return self.runs.run(self.change.after, label, watches=self.change.watches, variation=variation)

    def _compare(self, old: Run, new: Run, known: Repeatability | None = None) -> Comparison:
        return compare(old, new, self.options, plan=self.plan, blocks=self.change.block_of, known=known)


def _is_sound(varied: Run, plain: Run) -> bool:
    """Whether the variation has left the program running as it did."""
    return varied.outcome.ending is plain.outcome.ending and not varied.events("probe-error")
