"""`hyperadapt audit`: the recall that a live collection serves today."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from hyperadapt.cli import options, terminal
from hyperadapt.errors import InvalidInputError

if TYPE_CHECKING:
    from hyperadapt.checks.audit import Audit


@options.reads_files
def audit(
    uri: options.Uri,
    name: options.Name,
    queries: options.Queries = None,
    recall: Annotated[
        float | None, Option(help="The recall@10 to reach. The plan's target, unless given.")
    ] = None,
    sample: Annotated[int, Option(min=1, help="How many queries to ask, at most.")] = 1000,
    seed: Annotated[int, Option(min=0, help="Of that sample.")] = 0,
    strategy: Annotated[
        str | None,
        Option(
            help="Attach to a collection that something else filled, in this layout: sign-flip, "
            "prefetch:limit=500, or a .json file of strategy.to_json(). Needs --space."
        ),
    ] = None,
    space: options.Space = None,
    curvature: options.Curvature = None,
    time: options.Time = None,
    index: Annotated[str | None, Option(help="Attached: how to search, as hnsw:ef=128.")] = None,
    vector: Annotated[str | None, Option(help="Attached: the field of the vector.")] = None,
    id_field: Annotated[str | None, Option(help="Attached: the field of the id.")] = None,
    sq_norm: Annotated[str | None, Option(help="Attached: the field of the squared norm.")] = None,
    as_json: options.Json = False,
    reading: options.Reading = options.AS_FOUND,
) -> None:
    """Measure a live collection's recall, and find damaged rows. Read-only."""
    from pathlib import Path

    import msgspec

    import hyperadapt as ha
    from hyperadapt.checks import audit as auditing
    from hyperadapt.checks.report import VERDICTS

    if strategy is None and (index or vector or id_field or sq_norm):
        raise InvalidInputError("--index, --vector, --id-field and --sq-norm need --strategy")
    declared = None
    if strategy or (space, curvature, time) != (None, None, None):
        declared = options.space_of(space, curvature, time)
    asked = None if queries is None else reading.read_queries(queries).vectors
    with ha.connect(uri) as db, terminal.progress_bar() as progress:
        if strategy and declared:
            saved = strategy.endswith(".json")
            items = db.attach(
                name, space=declared, index=index,
                vector=vector, id_field=id_field, sq_norm=sq_norm,
                strategy=ha.load_strategy(Path(strategy).read_text("utf-8")) if saved else strategy,
            )  # fmt: skip
        else:
            items = db.open(name, declared)
        found = auditing.audit(
            items, asked, recall=recall, sample=sample, seed=seed, progress=progress
        )
        plan = str(items.plan).partition("\n")[0]
    verdict = VERDICTS[found.exit_status]
    if as_json:
        terminal.print_json({"verdict": verdict, **msgspec.to_builtins(found)})
    else:
        _print(found, plan)
        terminal.say(f"Verdict: the promise {verdict}.")
    raise typer.Exit(found.exit_status)


def _print(found: Audit, plan: str) -> None:
    terminal.say(
        f"{found.name!r}: {found.rows:,} rows, {plan}\n{found.off_manifold.count:,} off the "
        f"manifold, {found.stale_norms.count:,} with a stale norm"
    )
    if served := found.served:
        terminal.say(
            f"recall@10 {served.recall:.4f} ({served.lower:.4f} to {served.upper:.4f}; worst tenth "
            f"by radius {served.worst_band:.4f}; target {found.target:g}) on {served.queries:,} "
            + served.source
        )
        if served.refused:
            terminal.say(f"{served.refused:,} searches met a row off the manifold, and raised")
        if served.worst_queries:
            worst = (f"{label!r} ({recall:.2g})" for label, recall in served.worst_queries)
            terminal.say(f"worst queries: {', '.join(worst)}")
    else:
        terminal.say("There are too few sound rows to measure recall.")
    for problem in found.problems:
        terminal.say(f"fail: {problem}")
