"""The files that Python itself lays out keep opening. See tests/cpp/golden_test.cc."""

import os
import shutil
from pathlib import Path

import numpy as np

from rotaq.documents import DocumentStore, Record

FORMATS = sorted((Path(__file__).parents[1] / "golden").iterdir())
NEW = os.environ.get("ROTAQ_WRITE_GOLDEN")
VECTORS = np.eye(8, dtype=np.float32)


def test_every_document_store_opens(tmp_path):
    """The file has an image of the index, and then changes of both kinds."""
    if NEW:
        store = DocumentStore(Path(NEW, "documents.db"))
        store.upsert([Record(f"d{i}", f"text {i}", {"odd": i % 2}) for i in range(6)], VECTORS[:6])
        store.upsert([Record("d1", "new", {"odd": 1})], VECTORS[7:])
        store.delete(["d2"])
        store.close()
    assert FORMATS
    for folder in FORMATS:
        store = DocumentStore(shutil.copy(folder / "documents.db", tmp_path / folder.name))
        assert [record.id for record in store.get(filter={"odd": 0})] == ["d0", "d4"]
        assert store.search(VECTORS[7], 1).records == [Record("d1", "new", {"odd": 1})]
        assert store.search(VECTORS[3], 1).records == [Record("d3", "text 3", {"odd": 1})]


def test_every_saved_model_cache_opens():
    from tiny_models import random_ids, tiny_model, torch

    from rotaq.transformers import CompressedCache

    model = tiny_model("gemma2", num_key_value_heads=1)
    mask = torch.ones(2, 6, dtype=torch.long)
    mask[1, :2] = 0
    with torch.inference_mode():
        if NEW:
            cache = CompressedCache(model, key_bits=[3, 5])
            model(random_ids(5, batch=2), attention_mask=mask[:, :5], cache=cache)
            cache.save(Path(NEW, "model.cache"))
        for folder in FORMATS:
            cache = CompressedCache.load(folder / "model.cache", model)
            assert [layer.rows[0].cache.key_bits for layer in cache.layers] == [3, 5]
            assert [len(row.cache) for row in cache.layers[1].rows] == [5, 3]
            output = model(random_ids(1, batch=2), attention_mask=mask, cache=cache)
            assert output.logits.isfinite().all()
            assert cache.get_seq_length() == 6
