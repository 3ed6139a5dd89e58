"""A report of `check`, accepted as the baseline for one target, or refused."""

from dataclasses import dataclass
from pathlib import Path

from hyperadapt.checks.clauses.answers import LEAST_QUERIES
from hyperadapt.checks.report import Cell, Report, TargetReport
from hyperadapt.checks.run import References
from hyperadapt.errors import InvalidInputError


@dataclass
class Baseline:
    report: Report
    target: TargetReport
    folder: Path  # that the report is in

    @classmethod
    def of(cls, report: Report, folder: Path, engine: str, name: str | None = None) -> Baseline:
        """The report's target of this engine. `name` picks one of several."""
        alike = [target for target in report.targets if target.engine == engine]
        if not alike:
            engines = ", ".join(dict.fromkeys(target.engine for target in report.targets))
            raise InvalidInputError(
                f"the baseline is from {engines or 'no engine'}, another kind of engine than "
                f"{engine}. To compare engines, use `hyperadapt choose`"
            )
        chosen = [target for target in alike if name in (None, target.name)]
        if len(chosen) != 1:
            names = ", ".join(target.name for target in alike)
            raise InvalidInputError(f"the baseline has {names}: name one of them with --from")
        made = cls(report, chosen[0], folder)
        if not made.cells:
            errors = (found.detail for cell, found in made.target.all_findings() if cell)
            reason = made.target.not_run or next(errors, "no cell was measured")
            raise InvalidInputError(f"the baseline covers nothing: {reason}")
        if (least := min(len(b.recalls) for c in made.cells for b in c.builds)) < LEAST_QUERIES:
            raise InvalidInputError(
                f"the baseline covers too little: {least} queries, where recall needs "
                f"{LEAST_QUERIES}"
            )
        return made

    @property
    def cells(self) -> list[Cell]:
        """Those that were measured."""
        return [cell for cell in self.target.cells if cell.plan and cell.builds]

    @property
    def kept_cells(self) -> list[Cell]:
        return [cell for cell in self.cells if all(build.kept for build in cell.builds)]

    def kept_folder(self) -> Path | None:
        if self.target.kept_in is None:
            return None
        folder = (self.folder / self.target.kept_in).resolve()
        if not (folder.is_relative_to(self.folder.resolve()) and folder.is_dir()):
            raise InvalidInputError(
                f"the baseline kept its collections in {self.target.kept_in}, which is not beside "
                "the report. Put it back, or compare new builds alone with --fresh-only"
            )
        return folder

    def refuse_other_data(self, references: References) -> None:
        digests = {corpus.name: corpus.digest for corpus in self.report.corpora}
        for name in dict.fromkeys(cell.recipe.corpus for cell in self.cells):
            if (now := references[name].corpus.digest) != digests.get(name):
                raise InvalidInputError(
                    f"the baseline is from other data: {name!r} had the digest "
                    f"{digests.get(name)}, and has {now}. Make the baseline again"
                )
