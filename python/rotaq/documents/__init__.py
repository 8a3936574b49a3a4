"""Texts, metadata and vectors in one SQLite file: what the framework adapters share."""

from rotaq.documents.filters import Filter
from rotaq.documents.store import DocumentStore, Path, Record

__all__ = ["DocumentStore", "Filter", "Path", "Record"]
