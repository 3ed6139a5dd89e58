"""`hyperadapt inspect`: whether a model's saved vectors are sound, and what they will survive."""

from itertools import pairwise
from typing import TYPE_CHECKING

import typer

from hyperadapt.cli import options, terminal

if TYPE_CHECKING:
    from hyperadapt.testing.inspection import Histogram, Inspection

_BAR = 40


@options.reads_files
def inspect(
    file: options.File,
    space: options.Space = None,
    curvature: options.Curvature = None,
    time: options.Time = None,
    queries: options.Queries = None,
    recall: options.Recall = 0.99,
    as_json: options.Json = False,
    reading: options.Reading = options.AS_FOUND,
) -> None:
    """Check saved vectors, and measure what their ranking survives.

    Without --space, say which spaces the numbers prove, and which they merely allow.
    """
    import msgspec

    from hyperadapt.testing.inspection import inspect_vectors

    undeclared = space is None and curvature is None and time is None
    declared = None if undeclared else options.space_of(space, curvature, time)
    data = reading.read_with_queries(file, queries)
    report = inspect_vectors(data.vectors, data.queries, declared, recall)
    if as_json:
        terminal.print_json({"sound": report.sound, **msgspec.to_builtins(report)})
    else:
        ids = f"ids such as {data.ids[0]!r}" if data.ids else "no ids"
        terminal.say(f"{report.rows:,} vectors of {report.width:,} numbers, {report.dtype}; {ids}")
        _print(report)
    raise typer.Exit(0 if report.sound else 1)


def _print(report: Inspection) -> None:
    if report.candidates:
        terminal.say()
        rows = [(each.verdict, each.options, each.why) for each in report.candidates]
        terminal.print_table(["verdict", "space", "why"], rows)
        terminal.say("\nThe space is never guessed. Run again with --space for the rest.")
    if report.radii:
        _print_histogram(report.radii)
    if report.findings:
        terminal.say("\n" + "\n".join(map(str, report.findings)))


def _print_histogram(radii: Histogram) -> None:
    terminal.say()
    rows = [
        (f"{low:.4g} to {high:.4g}", f"{count:,}", "#" * -(-_BAR * count // max(radii.counts)))
        for (low, high), count in zip(pairwise(radii.edges), radii.counts, strict=True)
    ]
    terminal.print_table(["radius", "points", f"(median {radii.median:.4g})"], rows)
