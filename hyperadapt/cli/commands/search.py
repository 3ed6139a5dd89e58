"""`hyperadapt search`: the neighbours of stored items, or of a file of queries."""

import json
import math
import re
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hyperadapt.cli import options, terminal
from hyperadapt.errors import InvalidInputError

if TYPE_CHECKING:
    from hyperadapt.spec.hits import Hits, Id


@options.reads_files
def search(
    uri: options.Uri,
    name: options.Name,
    ids: Annotated[
        list[str] | None, Option("--id", help="A stored item, which is left out. Repeatable.")
    ] = None,
    id_type: options.IdType = None,
    queries: options.Queries = None,
    k: Annotated[int, Option("-k", "--k", help="How many neighbours.")] = 10,
    where: Annotated[str | None, Option(help='A filter, as JSON: {"price": {"$lt": 80}}.')] = None,
    radius: Annotated[
        str | None, Option(metavar="LOW:HIGH", help="Only items at these radii: 2:5, :5 or 2:.")
    ] = None,
    max_distance: Annotated[float | None, Option(help="Only items this near.")] = None,
    as_json: options.Json = False,
    reading: options.Reading = options.AS_FOUND,
) -> None:
    """Find the nearest items to a stored one, or to each query in a file."""
    import hyperadapt as ha

    if bool(ids) == (queries is not None):
        raise InvalidInputError("give either --id ID or --queries FILE")
    limits = {"where": _filter(where), "radius": _band(radius), "max_distance": max_distance}
    with ha.connect(uri) as db:
        items = db.open(name)
        if queries is None:
            asked = [options.stored_id(items, text, id_type) for text in ids or ()]
            found = [items.neighbors(id_, k, **limits) for id_ in asked]
        else:
            data = reading.read_queries(queries)
            asked = data.ids or list(range(len(data.vectors)))
            found = items.search(data.vectors, k, **limits)
        answers = [_answer(query, hits) for query, hits in zip(asked, found, strict=True)]
    if as_json:
        terminal.print_json(answers)
    else:
        _print(answers)


def _filter(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidInputError(
            f"""--where is not JSON ({error}). Write it as '{{"brand": "acme"}}'"""
        ) from None


def _band(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = re.split("[:,]", text)
        return float(low or 0), float(high or math.inf)
    except ValueError:
        raise InvalidInputError(f"--radius takes LOW:HIGH, such as 2:5, not {text!r}") from None


def _answer(query: Id, hits: Hits) -> dict[str, Any]:
    return {
        "query": query,
        "ids": hits.ids,
        "distances": hits.distances.tolist(),
        "radii": hits.radii.tolist(),
        "metadata": hits.metadata,
    }


def _print(answers: list[dict[str, Any]]) -> None:
    rows: list[list[object]] = []
    for answer in answers:
        hits = zip(*(answer[key] for key in ("ids", "distances", "radii", "metadata")), strict=True)
        for rank, (id_, distance, radius, metadata) in enumerate(hits, 1):
            shown = json.dumps(metadata, ensure_ascii=False) if metadata else ""
            rows.append([answer["query"], rank, id_, f"{distance:.6g}", f"{radius:.4g}", shown])
        if not answer["ids"]:
            rows.append([answer["query"], "-", "(nothing matches)", "", "", ""])
    terminal.print_table(["query", "rank", "id", "distance", "radius", "metadata"], rows)
