"""Runs the gate: the kept collections, then new builds of the same plans."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from hyperadapt.building import Progress
from hyperadapt.checks import cells, profiles
from hyperadapt.checks.clauses.base import describe
from hyperadapt.checks.gate import compare, statistics
from hyperadapt.checks.gate.baseline import Baseline
from hyperadapt.checks.gate.outcome import Change, Comparison, Outcome
from hyperadapt.checks.gate.statistics import Rules
from hyperadapt.checks.render import tables, write
from hyperadapt.checks.report import Cell, Finding, Report, Settings, TargetReport
from hyperadapt.checks.run import Connect, References, check, check_rows
from hyperadapt.database import Database, connect
from hyperadapt.errors import HyperadaptError, InvalidInputError, NotFoundError
from hyperadapt.targets import Target
from hyperadapt.targets.direct import UriTarget

LEAST_BUILDS = 3  # of an index, on the new side
_USUAL = Rules()


def gate(
    report: Path,
    target: Target,
    rules: Rules = _USUAL,
    *,
    name: str | None = None,
    kept: Path | None = None,
    fresh_only: bool = False,
    data: Path | None = None,
    queries: Path | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Compare `target` with the baseline in `report`, or with its target of this `name`.

    `kept` is another report, whose collections are searched in place of the baseline's own.
    `data` and `queries` say where the baseline's files are now.
    """
    baseline = Baseline.of(Report.read(report), report.parent, target.engine, name)
    settings, keeper = baseline.report.settings, None if fresh_only else baseline
    if data or queries:
        if (file := settings.data) is None:
            raise InvalidInputError("the baseline is from other data: the built-in corpora")
        asked = str(queries) if queries else file.queries
        settings = replace(settings, data=replace(file, path=str(data or file.path), queries=asked))
    if kept:
        keeper = Baseline.of(Report.read(kept), kept.parent, target.engine)
        if not {c.name for c in keeper.kept_cells} & {c.name for c in baseline.cells}:
            raise InvalidInputError(f"{kept} kept none of the baseline's cells: use check --keep")
    return _run(Gate(baseline, keeper, References(settings), rules, progress), target)


def upgrade(
    old: Target,
    new: Target,
    settings: Settings,
    rules: Rules = _USUAL,
    *,
    out: Path | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Check `old`, then start `new` on its data and compare. `out` gets the baseline's report."""
    if old.engine != new.engine:
        raise InvalidInputError(f"{old.engine} is another kind of engine than {new.engine}")
    if isinstance(old, UriTarget) or isinstance(new, UriTarget):
        raise InvalidInputError(
            "a URI cannot be upgraded from here. Run `check URI --keep --out DIR`, upgrade it, "
            "and run `gate DIR/report.json URI`"
        )
    with new.start():  # before the long work: it may not be there
        pass
    with TemporaryDirectory(prefix="hyperadapt-") as scratch:
        Path(scratch).chmod(0o711)  # PostgreSQL runs as another user under root
        report = check([old], settings, keep_under=Path(scratch), progress=progress)
        baseline = Baseline.of(report, Path(scratch), new.engine)
        if out:
            write(_without_kept(report), out)
        work = Gate(baseline, baseline, References(settings), rules, progress, timed=True)
        return _run(work, new)


def _without_kept(report: Report) -> Report:
    (target,) = report.targets
    plain = [replace(c, builds=[replace(b, kept=None) for b in c.builds]) for c in target.cells]
    return replace(report, targets=[replace(target, cells=plain, kept_in=None)])


def _run(work: Gate, target: Target) -> Outcome:
    for baseline in filter(None, [work.baseline, work.keeper]):
        baseline.refuse_other_data(work.references)
    with ExitStack() as stack:
        folder = work.keeper.kept_folder() if work.keeper else None
        if folder and isinstance(target, UriTarget):
            folder = None
        elif folder and target.embedded:
            # A new version may rewrite what it opens. Servers store paths, so theirs cannot move.
            scratch = stack.enter_context(TemporaryDirectory(prefix="hyperadapt-"))
            folder = shutil.copytree(folder, Path(scratch, "kept"))
        running = stack.enter_context(target.start(folder))
        work.on_kept_folder = folder is not None
        comparisons = work.compare(lambda: connect(running.uri))
    after = TargetReport(target.name, target.engine, target.embedded, running.version)
    how = [f"Before: {work.baseline.target.how}", f"After: {running.how}"]
    if work.keeper and work.keeper.kept_cells:
        how.append(f"The kept collections were written by {tables.title(work.keeper.target)}.")
    else:
        how.append("No collection of the old version was searched: that needs `check --keep`.")
    return Outcome(
        before=tables.title(work.baseline.target),
        after=tables.title(after),
        how=how,
        rules=work.rules,
        comparisons=comparisons,
    )


@dataclass
class Gate:
    """`keeper` names the collections of the old version. `timed`: both sides ran just now."""

    baseline: Baseline
    keeper: Baseline | None
    references: References
    rules: Rules = _USUAL
    progress: Progress | None = None
    timed: bool = False
    on_kept_folder: bool = False

    def __post_init__(self) -> None:
        self._kept = {cell.name: cell for cell in self.keeper.kept_cells} if self.keeper else {}
        # Each look at a cell, and its bands; a kept one against both sides, and its bands.
        tests = sum(statistics.LOOKS if _varies(cell) else 1 for cell in self.baseline.cells)
        tests += sum(cell.recipe.judged for cell in [*self.baseline.cells, *self._kept.values()])
        tests += 2 * len(self._kept) + self.timed
        self._judge = compare.Judge(self.rules, statistics.FALSE_ALARMS / tests)

    def compare(self, opener: Connect) -> list[Comparison]:
        found: list[Comparison] = []
        pairs, measured = [], self.baseline.cells
        with opener() as db:
            for done, before in enumerate(measured):
                if self.progress:
                    self.progress(before.name, done, len(measured))
                reference = self.references[before.recipe.corpus]
                radii = reference.x.radius / reference.space.scale
                fresh = self._fresh(db, before)
                found.append(self._judge.cell(before, fresh, radii))
                pairs.append((before, fresh))
                if before.name in self._kept:
                    kept = self._reopened(db, self._kept[before.name])
                    own = self.keeper is self.baseline
                    found.append(self._judge.cell(before, kept, radii, kept=True, same_builds=own))
                    if kept.builds and fresh.builds and found[-1].status != "fail":
                        found[-1].changes += self._judge.outdated(fresh, kept)
        if before_rows := self.baseline.target.findings:
            after_rows = check_rows(opener, self.references.settings.seed)
            changes = list(compare.clauses(before_rows, after_rows))
            found.append(Comparison(profiles.ROWS_CLAUSES, changes=changes))
        if whole := [*self._uncovered(), *(self._judge.speed(pairs) if self.timed else ())]:
            found.append(Comparison("the whole run", changes=whole))
        return found

    def _fresh(self, db: Database, before: Cell) -> Cell:
        """The same plan, built as often as before, and then more often while it is undecided."""
        settings, reference = self.references.settings, self.references[before.recipe.corpus]
        after = cells.measure_cell(
            db, reference, before.recipe, plan=before.plan, seed=settings.seed,
            builds=max(len(before.builds), LEAST_BUILDS), recall=settings.recall,
        )  # fmt: skip
        try:
            for _ in range(statistics.LOOKS - 1):
                if not _varies(after) or self._judge.is_settled(before, after):
                    break
                more = len(after.builds)
                cells.add_builds(
                    db, reference, after, more, seed=settings.seed, recall=settings.recall
                )
        except HyperadaptError as error:
            after.findings.append(Finding("recall", "undecided", describe(error)))
        return after

    def _reopened(self, db: Database, written: Cell) -> Cell:
        reference = self.references[written.recipe.corpus]
        cell, recall = Cell(written.recipe), self.references.settings.recall
        try:
            for build in written.builds:
                items = db.open(build.kept or "")
                if cell.builds:
                    cell.builds.append(cells.search(db, items, reference)[0])
                else:
                    cell = cells.measure_collection(
                        db, items, reference, cell.recipe, recall=recall
                    )
                if len(items) != len(reference):
                    detail = f"it has {len(items):,} of its {len(reference):,} rows"
                    cell.findings.append(Finding("count", "fail", detail))
        except Exception as error:  # a backend under test may raise anything
            # At a URI, a collection that is absent may only mean that this is another database.
            elsewhere = isinstance(error, NotFoundError) and not self.on_kept_folder
            found = Finding("writes", "undecided" if elsewhere else "fail", describe(error))
            return Cell(written.recipe, [found])
        return cell

    def _uncovered(self) -> Iterator[Change]:
        """A served plan that the baseline failed to measure cannot be vouched for."""
        for cell in self.baseline.target.cells:
            if not cell.builds:
                lost = cell.recipe.judged and cell.status == "undecided"
                detail = f"the baseline did not measure {cell.name}: {cell.findings[-1].detail}"
                yield Change("undecided" if lost else "note", "coverage", detail)


def _varies(cell: Cell) -> bool:
    return bool(cell.plan and cell.builds and cell.plan.index.label not in ("flat", "flat-fp16"))
