"""LangChain's own suite for vector stores, and its retrievers."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

from rotaq.langchain import RotaqVectorStore

EMBEDDING = DeterministicFakeEmbedding(size=64)
TEXTS = [f"text {n}" for n in range(50)]


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return RotaqVectorStore(self.get_embeddings())


@pytest.fixture(params=["cosine", "l2"])
def store(request, tmp_path):
    metadatas = [{"odd": n % 2 == 1} for n in range(50)]
    path = tmp_path / "store.sqlite"
    RotaqVectorStore.from_texts(TEXTS, EMBEDDING, metadatas, path=path, metric=request.param)
    return RotaqVectorStore(EMBEDDING, path)


def retrieve(store, search_type, **options):
    retriever = store.as_retriever(search_type=search_type, search_kwargs=options)
    return [document.page_content for document in retriever.invoke("text 7")]


def test_retrievers(store):
    assert retrieve(store, "similarity", k=1) == ["text 7"]
    assert set(retrieve(store, "similarity", k=99, filter={"odd": False})) == set(TEXTS[::2])
    assert retrieve(store, "similarity_score_threshold", score_threshold=0.5) == ["text 7"]
    assert retrieve(store, "mmr", filter={"odd": 3}) == []


def test_mmr_passes_over_a_copy(store):
    store.add_texts(["text 7"])
    assert retrieve(store, "similarity", k=2) == ["text 7", "text 7"]
    first, second = retrieve(store, "mmr", k=2, lambda_mult=0.3)
    assert first == "text 7" != second


def test_delete_needs_to_be_told_what(store):
    with pytest.raises(ValueError, match="ids or a filter"):
        store.delete()
    store.delete([])
    store.delete(filter={"odd": True})
    assert len(store.store) == 25


def test_a_misspelt_filter_is_not_ignored(store):
    with pytest.raises(TypeError, match="filters"):
        store.similarity_search("text 7", filters={"odd": False})


def test_the_indexing_api_keeps_the_store_current():
    store, manager = RotaqVectorStore(EMBEDDING), InMemoryRecordManager("test")
    for texts in (TEXTS[:5], TEXTS[3:8]):
        index(map(Document, texts), manager, store, cleanup="full", key_encoder="sha256")
    assert set(retrieve(store, "similarity", k=99)) == set(TEXTS[3:8])
