"""Answers a question from a folder of .txt and .md files, with models that run on this machine.

    pip install 'rotaq[langchain,transformers]'
    python ask.py FOLDER "Who wrote the letter?"

The store is kept between runs, and only passages that are new get embedded.
"""

import argparse
import hashlib
import textwrap
from pathlib import Path

import torch
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer

from rotaq.langchain import RotaqVectorStore

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
READER = "google/flan-t5-small"


class MeanOfTokens(Embeddings):
    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def embed_query(self, text):
        tokens = self.tokenizer(text, truncation=True, return_tensors="pt")
        return self.model(**tokens).last_hidden_state[0].mean(0).tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def passages(folder):
    for path in sorted([*folder.rglob("*.txt"), *folder.rglob("*.md")]):
        source = str(path.relative_to(folder))
        for paragraph in path.read_text("utf-8-sig", "replace").split("\n\n"):
            for text in textwrap.wrap(paragraph, 600):
                id_ = hashlib.sha256(f"{source}\0{text}".encode()).hexdigest()
                yield Document(text, id=id_, metadata={"source": source})


def update(store, folder):
    wanted = {passage.id: passage for passage in passages(folder)}
    held = {record.id for record in store.store.get()}
    store.delete(list(held - wanted.keys()))
    store.add_documents([passage for id_, passage in wanted.items() if id_ not in held])


def answer(question, context):
    tokenizer = AutoTokenizer.from_pretrained(READER)
    prompt = f"{context}\n\nAnswer from the text above: {question}"
    tokens = AutoModelForSeq2SeqLM.from_pretrained(READER).generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=60
    )
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    arguments = parser.parse_args()

    store = RotaqVectorStore(MeanOfTokens(EMBEDDER), arguments.folder / "passages.sqlite")
    update(store, arguments.folder)
    found = store.as_retriever(search_kwargs={"k": 2}).invoke(arguments.question)
    if not found:
        parser.error(f"{arguments.folder} has no .txt or .md file with text")
    print(answer(arguments.question, "\n\n".join(passage.page_content for passage in found)))
    for passage in found:
        print(f"  {passage.metadata['source']}: {textwrap.shorten(passage.page_content, 80)}")
