"""The store behind LlamaIndex's own index and retriever, against its built-in store."""

import numpy as np
import pytest
from llama_index.core import (
    MockEmbedding,
    StorageContext,
    VectorStoreIndex,
    load_index_from_storage,
)
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from rotaq.llama_index import RotaqVectorStore


class Embedding(MockEmbedding):
    def _get_text_embedding(self, text):
        return np.random.default_rng(list(text.encode())).standard_normal(64).tolist()

    _get_query_embedding = _get_text_embedding


EMBEDDING = Embedding(64)
NODES = [
    TextNode(
        id_=f"node {n}",
        text=f"text {n}",
        embedding=EMBEDDING.get_text_embedding(f"text {n}"),
        metadata={"n": n, "odd": n % 2, "doc_id": n, "tags": ["ab"[n % 2], "cde"[n % 3]]}
        | ({"by": ["Ann", "Bo", ""][n % 3]} if n % 4 else {}),
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"file {n // 10}")},
    )
    for n in range(30)
]


def make_index(store=None):
    storage = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(
        NODES, storage_context=storage, embed_model=EMBEDDING, transformations=[lambda n: n]
    )


def retrieve(index, k=99, **options):
    found = index.as_retriever(similarity_top_k=k, **options).retrieve("text 7")
    return [match.node.metadata["n"] for match in found]


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_the_retriever_returns_whole_nodes_best_first(metric):
    index = make_index(RotaqVectorStore(metric=metric))
    best, second = index.as_retriever().retrieve("text 7")
    assert (best.text, best.metadata, best.node.ref_doc_id) == (
        "text 7",
        NODES[7].metadata,
        "file 0",
    )
    assert best.score > second.score
    assert sorted(retrieve(index, doc_ids=["file 2"])) == list(range(20, 30))
    own_key = MetadataFilters(filters=[MetadataFilter(key="doc_id", value=3)])
    assert retrieve(index, filters=own_key) == [3]
    assert retrieve(index, 3, vector_store_query_mode="mmr")[0] == 7
    with pytest.raises(ValueError, match="mode"):
        retrieve(index, vector_store_query_mode="hybrid")


@pytest.mark.parametrize("condition", ["and", "or", "not"])
def test_filters_agree_with_the_built_in_store(condition):
    ours, theirs = make_index(RotaqVectorStore()), make_index()
    tests = [("n", operator, 12) for operator in ("==", "!=", ">", ">=", "<", "<=")]
    tests += [("by", "in", ["Ann"]), ("by", "nin", ["Ann"]), ("by", "is_empty", None)]
    tests += [("by", "text_match", "n"), ("by", "text_match_insensitive", "bO")]
    tests += [("tags", "any", ["c", "d"]), ("tags", "all", ["a", "d"]), ("tags", "contains", "e")]
    for key, operator, value in tests:
        parts = [MetadataFilter(key=key, operator=operator, value=value)]
        parts.append(MetadataFilter(key="odd", value=0))
        filters = MetadataFilters(filters=parts, condition=condition)
        assert set(retrieve(ours, filters=filters)) == set(retrieve(theirs, filters=filters))


def test_deletions_persist(tmp_path):
    index = make_index(store := RotaqVectorStore())
    index.delete_ref_doc("file 0")
    store.delete_nodes(["node 10"])
    late = MetadataFilters(filters=[MetadataFilter(key="n", operator=">", value=12)])
    store.delete_nodes(filters=MetadataFilters(filters=[late]))
    with pytest.raises(ValueError, match="clear"):
        store.delete_nodes()
    index.storage_context.persist(tmp_path / "storage")

    store = RotaqVectorStore.from_persist_dir(tmp_path / "storage")
    storage = StorageContext.from_defaults(vector_store=store, persist_dir=tmp_path / "storage")
    loaded = load_index_from_storage(storage, embed_model=EMBEDDING, transformations=[lambda n: n])
    assert sorted(retrieve(loaded)) == [11, 12]
    assert [node.text for node in store.get_nodes(["node 12", "node 0"])] == ["text 12"]
    storage.persist(tmp_path / "storage")
    store.clear()
    assert retrieve(loaded) == []
    with pytest.raises(FileNotFoundError):
        RotaqVectorStore.from_persist_dir(tmp_path)
