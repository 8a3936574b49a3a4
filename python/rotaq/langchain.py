"""A LangChain vector store. Install it with: pip install 'rotaq[langchain]'"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from rotaq.documents import DocumentStore, Filter, Path, Record
from rotaq.imports import require

require("langchain_core", "langchain")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance


class RotaqVectorStore(VectorStore):
    """Documents in an SQLite file, and their vectors at `bits` bits a coordinate.

    With a `path`, the store is opened or created there, and every change is saved at once.
    Scores are those of `metric`: similarities for "cosine" (the default) and "ip", and squared
    distances for "l2".
    """

    def __init__(
        self,
        embedding: Embeddings,
        path: Path | None = None,
        *,
        bits: float | None = None,
        metric: str | None = None,
    ) -> None:
        self._embedding = embedding
        self.store = DocumentStore(path, bits, metric)

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> "RotaqVectorStore":
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Documents whose ids exist are replaced."""
        if isinstance(texts, str):
            raise TypeError("texts is a list of strings, not one string")
        records = _records(list(texts), metadatas, ids)
        if records:
            self.store.upsert(records, self._embedding.embed_documents([r.text for r in records]))
        return [record.id for record in records]

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: list[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
    ) -> list[str]:
        """As `add_texts`, for texts that are already embedded."""
        pairs = list(text_embeddings)
        records = _records([text for text, _ in pairs], metadatas, ids)
        self.store.upsert(records, [vector for _, vector in pairs])
        return [record.id for record in records]

    def delete(
        self, ids: list[str] | None = None, filter: Filter | None = None, **kwargs: Any
    ) -> bool:
        """Deletes by id, by filter, or by both. The filter `{}` deletes everything."""
        if ids is None and filter is None:
            raise ValueError("give ids or a filter; filter={} deletes everything")
        self.store.delete(ids, filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self.store.get(ids)]

    def save(self, path: Path) -> None:
        """Writes a copy, which the constructor opens."""
        self.store.save(path)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        scored = self.similarity_search_with_score_by_vector(embedding, k, **kwargs)
        return [document for document, _ in scored]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        vector = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, *, filter: Filter | None = None
    ) -> list[tuple[Document, float]]:
        found = self.store.search(embedding, k, filter=filter)
        return list(zip(map(_document, found.records), found.scores, strict=True))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(  # type: ignore[override]
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        *,
        filter: Filter | None = None,
    ) -> list[Document]:
        found = self.store.search(embedding, max(k, fetch_k), filter=filter, with_vectors=True)
        chosen = maximal_marginal_relevance(np.array(embedding), found.vectors, lambda_mult, k)
        return [_document(found.records[at]) for at in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """The cosine, cut to [0, 1]. Under "ip" and "l2" that holds for unit vectors."""
        by_distance = self.store.metric == "l2"
        return lambda score: min(1.0, max(0.0, 1 - score / 2 if by_distance else score))


def _records(
    texts: list[str], metadatas: list[dict[str, Any]] | None, ids: list[str] | None
) -> list[Record]:
    for name, values in (("metadatas", metadatas), ("ids", ids)):
        if values is not None and len(values) != len(texts):
            raise ValueError(f"there are {len(texts)} texts, but {len(values)} {name}")
    absent: list[Any] = [None] * len(texts)
    columns = zip(ids or absent, texts, metadatas or absent, strict=True)
    return [
        Record(str(uuid4()) if id_ is None else id_, text, metadata or {})
        for id_, text, metadata in columns
    ]


def _document(record: Record) -> Document:
    return Document(record.text, id=record.id, metadata=record.metadata)
