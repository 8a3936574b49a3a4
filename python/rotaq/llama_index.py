"""A LlamaIndex vector store. Install it with: pip install 'rotaq[llama-index]'"""

import json
import os
from collections.abc import Sequence
from typing import Any

from rotaq.documents import DocumentStore, Path, Record
from rotaq.imports import require

require("llama_index.core", "llama-index")

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    DEFAULT_PERSIST_DIR,
    BasePydanticVectorStore,
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

# MMR chooses among this many times as many nodes as it returns.
_MMR_CANDIDATES = 5
_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.ANY: "$in",
    FilterOperator.ALL: "$all",
    FilterOperator.CONTAINS: "$eq",
    FilterOperator.TEXT_MATCH: "$substring",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "$isubstring",
}


class RotaqVectorStore(BasePydanticVectorStore):
    """Nodes in an SQLite file, and their vectors at `bits` bits a coordinate.

    With a `path`, the store is opened or created there, and every change is saved at once.
    """

    stores_text: bool = True
    _store: DocumentStore = PrivateAttr()

    def __init__(
        self, path: Path | None = None, *, bits: float | None = None, metric: str | None = None
    ) -> None:
        super().__init__(stores_text=True)
        self._store = DocumentStore(path, bits, metric)

    @classmethod
    def class_name(cls) -> str:
        return "RotaqVectorStore"

    @classmethod
    def from_persist_dir(
        cls, persist_dir: Path = DEFAULT_PERSIST_DIR, namespace: str = "default"
    ) -> "RotaqVectorStore":
        """Opens what `StorageContext.persist` wrote. Later changes go to that file."""
        path = os.path.join(persist_dir, f"{namespace}__vector_store.sqlite")
        os.stat(path)  # a mistyped folder must not give an empty store
        return cls(path)

    @property
    def client(self) -> DocumentStore:
        return self._store

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Nodes whose ids exist are replaced."""
        self._store.upsert(list(map(_record, nodes)), [node.get_embedding() for node in nodes])
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self._store.delete(filter={"ref_doc_id": ref_doc_id})

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        if node_ids is None and not (filters and filters.filters):
            raise ValueError("give node_ids or filters; clear() deletes everything")
        self._store.delete(node_ids, _filter(filters))

    def clear(self) -> None:
        self._store.delete()

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return list(map(_node, self._store.get(node_ids, _filter(filters))))

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        diverse = query.mode == VectorStoreQueryMode.MMR
        if query.query_embedding is None or not (diverse or query.mode == "default"):
            raise ValueError("RotaqVectorStore needs a query embedding, in mode default or mmr")
        filter = _filter(query.filters)
        if query.doc_ids:
            filter = {"$and": [filter or {}, {"ref_doc_id": query.doc_ids}]}
        k = query.similarity_top_k
        # A retriever passes no node ids as an empty list.
        records, scores, vectors = self._store.search(
            query.query_embedding,
            k * _MMR_CANDIDATES if diverse else k,
            query.node_ids or None,
            filter,
            with_vectors=diverse,
        )
        if diverse:
            threshold = kwargs.get("mmr_threshold", query.mmr_threshold)
            scores, chosen = get_top_k_mmr_embeddings(
                query.query_embedding, vectors, similarity_top_k=k, mmr_threshold=threshold
            )
            records = [records[at] for at in chosen]
        elif self._store.metric == "l2":
            scores = [-distance for distance in scores]  # LlamaIndex takes larger to be nearer
        ids = [record.id for record in records]
        return VectorStoreQueryResult(list(map(_node, records)), scores, ids)

    def persist(self, persist_path: Path, fs: Any = None) -> None:
        """Writes a copy. A name that ends in .json, as `StorageContext`'s do, gets .sqlite."""
        if fs is not None and "file" not in fs.protocol:
            raise ValueError("RotaqVectorStore persists to local files only")
        stem, extension = os.path.splitext(os.path.abspath(persist_path))
        os.makedirs(os.path.dirname(stem), exist_ok=True)
        self._store.save(stem + (".sqlite" if extension == ".json" else extension))


def _record(node: BaseNode) -> Record:
    """Its text is the whole node, as JSON."""
    filed = node_to_metadata_dict(node)
    content = filed.pop("_node_content")
    # That function writes over the user's own "doc_id" and "document_id".
    metadata = filed | json.loads(content)["metadata"] | {"ref_doc_id": filed["ref_doc_id"]}
    return Record(node.node_id, content, metadata)


def _node(record: Record) -> BaseNode:
    return metadata_dict_to_node({**record.metadata, "_node_content": record.text})


def _filter(filters: MetadataFilters | None) -> dict[str, Any] | None:
    if filters is None or not filters.filters:
        return None
    parts = [
        _filter(part) or {} if isinstance(part, MetadataFilters) else _condition(part)
        for part in filters.filters
    ]
    if filters.condition == FilterCondition.NOT:
        return {"$not": {"$or": parts}}
    return {"$or" if filters.condition == FilterCondition.OR else "$and": parts}


def _condition(filter: MetadataFilter) -> dict[str, Any]:
    if filter.operator == FilterOperator.IS_EMPTY:
        return {filter.key: [None, ""]}
    return {filter.key: {_OPERATORS[filter.operator]: filter.value}}
