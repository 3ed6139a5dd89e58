"""A LangChain vector store over any collection, for encoders whose output is hyperbolic."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from hyperadapt.collection import Collection, Where
from hyperadapt.database import Database, connect
from hyperadapt.dataset import spells_integer_id
from hyperadapt.errors import InvalidInputError
from hyperadapt.spec.hits import Hits, Id, Metadata
from hyperadapt.spec.limits import checked_k
from hyperadapt.spec.spaces import Space

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "hyperadapt.langchain needs LangChain: pip install 'hyperadapt[langchain]'", name=error.name
    ) from error

TEXT_KEY = "page_content"


class HyperbolicVectorStore(VectorStore):
    """Documents in `collection`, whose space must be the one that `embedding` writes in.

    A document's text is kept in the metadata field `text_key`. Searches take `filter`, which is
    the collection's `where`, and its `radius` and `max_distance`.
    """

    def __init__(
        self, collection: Collection, embedding: Embeddings, *, text_key: str = TEXT_KEY
    ) -> None:
        self.collection, self._embedding, self._text_key = collection, embedding, text_key

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[Metadata] | None = None,
        *,
        ids: list[str] | None = None,
        space: Space | None = None,
        db: Database | None = None,
        name: str = "langchain",
        text_key: str = TEXT_KEY,
        **options: Any,
    ) -> Self:
        """Create the collection `name` in `db`, or in memory. `options` go to `db.create`."""
        if space is None:
            raise InvalidInputError(
                "give the encoder's space, such as space=ha.Poincare(). It is never guessed"
            )
        names, rows = _rows(texts, metadatas, ids, text_key)
        collection = (db or connect()).create(
            name,
            embedding.embed_documents(texts) if texts else None,
            space=space,
            ids=names,
            metadata=rows,
            **options,
        )
        return cls(collection, embedding, text_key=text_key)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[Metadata] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add or replace. Other options, such as the indexing API's `batch_size`, do nothing."""
        texts = list(texts)
        names, rows = _rows(texts, metadatas, ids, self._text_key)
        if texts:
            stored = self._stored_ids(names)
            self.collection.upsert(
                self._embedding.embed_documents(texts), ids=stored, metadata=rows
            )
        return names

    def delete(self, ids: list[str] | None = None, *, filter: Where = None) -> bool:  # type: ignore[override]
        """By id, by filter, or both. With neither, it refuses."""
        self.collection.delete(None if ids is None else self._stored_ids(ids), where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        found = self.collection.get(list(dict.fromkeys(self._stored_ids(ids))))
        return list(map(self._document, found.ids, found.metadata, strict=True))

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._documents(self._search(embedding, k, **kwargs))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The score is the geodesic distance: lower is nearer."""
        hits = self._search(self._embedding.embed_query(query), k, **kwargs)
        return list(zip(self._documents(hits), hits.distances.tolist(), strict=True))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Near the query and far from each other, both by geodesic distance."""
        if not 0 <= lambda_mult <= 1:
            raise InvalidInputError(f"lambda_mult must be from 0 to 1, not {lambda_mult!r}")
        hits = self._search(embedding, max(checked_k(k), fetch_k), **kwargs)
        found, space = self.collection.get(hits.ids), self.collection.space
        if not len(found):
            return []
        from_query = space.distance(embedding, found.vectors)
        from_chosen = np.full(len(found), np.inf)
        chosen = [0]
        while len(chosen) < min(k, len(found)):
            from_last = space.distance(found.vectors[chosen[-1]], found.vectors)
            from_chosen = np.minimum(from_chosen, from_last)
            worth = (1 - lambda_mult) * from_chosen - lambda_mult * from_query
            worth[chosen] = -np.inf
            chosen.append(int(worth.argmax()))
        return [self._document(found.ids[at], found.metadata[at]) for at in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        # Deep neighbours are often 10 apart, where exp(−d) would make every score 0.000.
        return lambda distance: 1 / (1 + distance * self.collection.space.scale)

    def _search(self, vector: list[float], k: int, filter: Where = None, **options: Any) -> Hits:
        hits: Hits = self.collection.search([vector], k, where=filter, **options)[0]
        return hits

    def _stored_ids(self, ids: Sequence[str]) -> list[Id]:
        """LangChain's ids are strings, so "7" stands for a stored 7 unless "7" is stored too."""
        if isinstance(ids, str):
            raise InvalidInputError(f"ids must be a list, not the string {ids!r}")
        numbers = {id_: int(id_) for id_ in map(str, ids) if spells_integer_id(id_)}
        stored = set(self.collection.get([*numbers, *numbers.values()]).ids) if numbers else set()
        return [
            numbers[id_] if id_ not in stored and numbers.get(id_) in stored else id_
            for id_ in map(str, ids)
        ]

    def _documents(self, hits: Hits) -> list[Document]:
        return list(map(self._document, hits.ids, hits.metadata, strict=True))

    def _document(self, id_: Id, metadata: Metadata) -> Document:
        """A row that has no text, in a collection filled by other means, reads as its id."""
        rest = dict(metadata)
        return Document(id=str(id_), page_content=str(rest.pop(self._text_key, id_)), metadata=rest)


def _rows(
    texts: list[str], metadatas: list[Metadata] | None, ids: Sequence[str] | None, text_key: str
) -> tuple[list[str], list[Metadata]]:
    for name, given in (("metadatas", metadatas), ("ids", ids)):
        if given is not None and len(given) != len(texts):
            raise InvalidInputError(f"there are {len(texts):,} texts but {len(given):,} {name}")
    rows = []
    for text, metadata in zip(texts, metadatas or [{}] * len(texts), strict=True):
        if metadata.get(text_key, text) != text:
            raise InvalidInputError(
                f"the metadata field {text_key!r} is where the text is kept: rename it, "
                "or give another text_key"
            )
        rows.append({**metadata, text_key: text})
    wanted: Sequence[str | None] = ids or [None] * len(texts)
    return [str(uuid.uuid4() if id_ is None else id_) for id_ in wanted], rows
