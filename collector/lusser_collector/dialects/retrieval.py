"""What a search for documents was asked, and what it found."""

from dataclasses import dataclass
from typing import Any

from lusser.rules import conventions
from lusser_collector.common.records import Json, Span
from lusser_collector.dialects import openinference
from lusser_collector.dialects.values import dig, finite_float, first, listed, text, unflatten

_DOCUMENTS = "gen_ai.retrieval.documents"
_FLATTENED = ("retrieval.documents", "reranker.output_documents")  # OpenInference's
_EVENTS = ("db.query.result", "db.search.result")  # OpenLLMetry's, one for each document
_TEXT = ("content", "text", "page_content", "document", "snippet")
_SCORE = ("score", "relevance_score", "distance")


@dataclass(frozen=True, slots=True)
class Document:
    id: str | None
    content: str | None
    score: float | None


@dataclass(frozen=True, slots=True)
class Retrieval:
    query: str | None
    documents: list[Document]


def read_retrieval(span: Span) -> Retrieval | None:
    """None for a span that is neither a search nor a reranking."""
    attrs = span.attributes
    query = first(attrs, "gen_ai.retrieval.query.text", "reranker.query")
    if attrs.get(openinference.KIND) in ("RETRIEVER", "RERANKER"):
        query = query or openinference.content(span, "input.value")
        found = [
            _without(item, "document.") for name in _FLATTENED for item in unflatten(attrs, name)
        ]
    elif attrs.get("ai.operationId") == "ai.rerank.doRerank":
        documents = listed(attrs.get("ai.documents"))
        found = [_ranked(place, documents) for place in listed(attrs.get("ai.ranking"))]
    else:
        found = [
            _without(event["attributes"], event["name"] + ".")
            for event in span.events or ()
            if event["name"] in _EVENTS
        ]
        is_search = attrs.get(conventions.OPERATION) == "retrieval" or _DOCUMENTS in attrs
        if not (found or is_search):
            return None
    return Retrieval(text(query), list(map(_document, found or listed(attrs.get(_DOCUMENTS)))))


def _without(item: Json, prefix: str) -> Json:
    return {name.removeprefix(prefix): value for name, value in item.items()}


def _ranked(place: Any, documents: list[Any]) -> Json:
    content = dig(documents, dig(place, "index"))
    return {"content": content, "score": dig(place, "relevanceScore")}


def _document(item: Any) -> Document:
    if not isinstance(item, dict):
        return Document(None, text(item), None)
    name = first(item, "id") or dig(item, "metadata", "source")
    rest = {key: value for key, value in item.items() if key not in ("id", *_SCORE)}
    return Document(
        text(name), text(first(item, *_TEXT) or rest or None), finite_float(first(item, *_SCORE))
    )
