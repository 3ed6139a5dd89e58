"""A corpus with its true neighbours. Answers are judged by their ids alone, recomputed here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hyperadapt.checks import corpora
from hyperadapt.checks.corpora import Corpus
from hyperadapt.checks.report import K, Settings
from hyperadapt.errors import InvalidInputError
from hyperadapt.spec import agreement
from hyperadapt.spec.hits import Hits, Id
from hyperadapt.spec.oracle import exact
from hyperadapt.spec.points import Floats, Ints, Points, distance


class Reference:
    """Tables have a row for each query. Documents go by row number, and −1 is padding."""

    def __init__(self, corpus: Corpus) -> None:
        if len(corpus.vectors) <= K:
            raise InvalidInputError(f"a check needs more than {K} vectors besides its queries")
        self.corpus, self.space = corpus, corpus.space
        self.x = self.space.points(corpus.queries)
        self._gaps = self.space.gaps(corpus.vectors)
        truth = exact(corpus.queries, corpus.vectors, space=self.space, k=K + 1)
        self.rows = np.array([hits.positions for hits in truth])  # k + 1 for each query
        self.distances = self.recomputed(self.rows)
        self.tolerances = self.space.tolerance_between(self.x, self.points(self.rows[:, K - 1]))

    @classmethod
    def of(cls, asked: Settings, name: str) -> Reference:
        """The corpus of this name, as these settings describe it."""
        count, seed = asked.queries, asked.seed
        if (file := asked.data) is None:
            return cls(corpora.generate(name, asked.rows, queries=count, seed=seed))
        from hyperadapt.formats.reading import Reading

        queries = Path(file.queries) if file.queries else None
        data = Reading(**file.reading).read_with_queries(Path(file.path), queries)
        return cls(
            corpora.from_vectors(
                name, data.vectors, file.space, data.queries, queries=count, seed=seed
            )
        )

    def __len__(self) -> int:
        return len(self._gaps)

    def points(self, rows: Ints) -> Points:
        return self.space.restore(np.asarray(self.corpus.vectors[rows]), self._gaps[rows])

    def row_numbers(self, ids: Sequence[Id]) -> list[int]:
        """An id that the corpus does not have becomes padding."""
        count = len(self)
        return [id_ if type(id_) is int and 0 <= id_ < count else -1 for id_ in ids]

    def table(self, answers: Sequence[Hits]) -> Ints:
        rows = np.full((len(answers), K), -1)
        for query, hits in enumerate(answers):
            rows[query, : len(hits)] = self.row_numbers(hits.ids[:K])
        return rows

    def recomputed(self, rows: Ints) -> Floats:
        """The distances from the first queries to these rows."""
        apart = distance(self.x[: len(rows), None], self.points(rows)) / self.space.scale
        return np.where(rows < 0, np.inf, apart)

    def recalls(self, rows: Ints) -> Floats:
        """Recall@k of each of the first queries. A row that is repeated counts once."""
        rows, count = np.sort(rows, axis=1), len(rows)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        true, tolerances = self.distances[:count, :K], self.tolerances[:count]
        return agreement.recall_per_query(self.recomputed(rows), true, tolerances)
