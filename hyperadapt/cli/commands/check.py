"""`hyperadapt check`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hyperadapt.cli import options
from hyperadapt.cli.terminal import print_table, progress_bar, say
from hyperadapt.errors import InvalidInputError

if TYPE_CHECKING:
    from hyperadapt.checks.report import Report, Settings

_BASELINE_BUILDS = 3
_PROBLEMS_SHOWN = 5


@options.reads_files
def check(
    targets: Annotated[
        list[str] | None,
        Argument(
            metavar="[TARGET]...",
            help="faiss, chroma@1.0.21, an image or a URI. By default, each embedded engine "
            "that is installed.",
        ),
    ] = None,
    profile: Annotated[str, Option(help="quick or full.")] = "quick",
    seed: Annotated[int, Option(min=0, help="Of the corpora and the queries.")] = 0,
    data: options.Data = None,
    queries: options.Queries = None,
    space: options.Space = None,
    curvature: options.Curvature = None,
    time: options.Time = None,
    strategy: Annotated[
        str | None, Option(help="Judge only this one: auto, shells, prefetch:limit=500.")
    ] = None,
    index: options.Index = None,
    plan: Annotated[
        Path | None, Option(help="Judge only this plan: a file of items.plan.to_json().")
    ] = None,
    recall: options.Recall = 0.99,
    rows: Annotated[int | None, Option(min=100, help="Of each built-in corpus.")] = None,
    builds: Annotated[
        int | None, Option(min=1, help="Of each index: 1, or 3 with --out, for the gate.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(help="Only these cells: 'hub-tree/*', '*/*/hnsw', or rows.")
    ] = None,
    keep: Annotated[
        bool, Option("--keep", help="Leave the collections behind, for the gate. Needs --out.")
    ] = False,
    out: options.Out = None,
    as_json: options.Json = False,
    reading: options.Reading = options.AS_FOUND,
) -> None:
    """Try each clause of the contract on databases, and give a verdict."""
    from hyperadapt.checks import render, run
    from hyperadapt.targets import installed_embedded, resolve

    if keep and out is None:
        raise InvalidInputError("--keep needs --out: the report names what was left behind")
    settings = settings_of(
        profile=profile, seed=seed, data=data, queries=queries, space=space, curvature=curvature,
        time=time, strategy=strategy, index=index, plan=plan, recall=recall, rows=rows,
        builds=builds or (_BASELINE_BUILDS if out else 1), only=only, reading=reading,
    )  # fmt: skip
    chosen = [resolve(text) for text in dict.fromkeys(targets or ())] or installed_embedded()
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        report = run.check(chosen, settings, keep_under=out if keep else None, progress=progress)
    if out:
        render.write(report, out)
    if as_json:
        typer.echo(report.to_json(), nl=False)
    else:
        _print(report, out)
    raise typer.Exit(report.exit_status)


def settings_of(
    *,
    profile: str,
    seed: int,
    data: Path | None,
    queries: Path | None,
    space: str | None,
    curvature: float | None,
    time: str | None,
    strategy: str | None,
    index: str | None,
    plan: Path | None,
    recall: float,
    rows: int | None,
    builds: int | None,
    only: list[str] | None,
    reading: options.Reading,
) -> Settings:
    """The work that these options describe, for `check` and for `gate`."""
    from hyperadapt.checks import profiles
    from hyperadapt.checks.report import DataFile
    from hyperadapt.plan import Plan

    repeated = Plan.from_json(plan.read_text("utf-8")) if plan else None
    usual = asdict(options.AS_FOUND)
    how = {name: value for name, value in asdict(reading).items() if value != usual[name]}
    file = None
    if data is not None:
        if rows is not None:
            raise InvalidInputError("--rows is for the built-in corpora; --data is used whole")
        model = (
            repeated.space if repeated and not space else options.space_of(space, curvature, time)
        )
        file = DataFile(str(data), model, str(queries) if queries else None, how)
    elif how or queries or space or time or curvature is not None:
        raise InvalidInputError("the options that describe a file need --data")
    return profiles.settings(
        profile, seed=seed, rows=rows, recall=recall, strategy=strategy, index=index, data=file,
        plan=repeated, plan_file=str(plan) if plan else None, only=tuple(only or ()),
        builds=builds,
    )  # fmt: skip


def _print(report: Report, out: Path | None) -> None:
    """Every figure of one target; of several, only the recalls, so that it fits a screen."""
    from hyperadapt.checks.render import tables

    if len(report.targets) == 1 and (cells := report.targets[0].cells):
        print_table(tables.CELL_HEADINGS, map(tables.cell_row, cells))
        say("\n".join(tables.LEGEND) + "\n")
    elif any(target.cells for target in report.targets):
        print_table(*tables.comparison(report))
        say()
    problems = tables.problems(report)
    for problem in problems[:_PROBLEMS_SHOWN]:
        say(problem)
    if len(problems) > _PROBLEMS_SHOWN:
        say(f"{len(problems) - _PROBLEMS_SHOWN} more are in the report (--out or --json).")
    for target in report.targets:
        for note in [*([] if target.embedded else [target.how]), *tables.notes(target)]:
            if note:
                say(f"{target.name}: {note}")
    print_table(tables.VERDICT_HEADINGS, tables.verdict_rows(report))
    if out:
        say(f"Reports are in {out}: report.json, report.html, report.md and junit.xml.")
    part = " in what --only chose" if report.settings.only else ""
    say(f"Verdict: the contract {report.verdict}{part}.")
