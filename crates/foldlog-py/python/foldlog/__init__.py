"""An event-sourced session store for LLM agents.

    store = foldlog.Store.open("sessions.db")
    session = store.open_or_create("ticket-4711", "anthropic", "claude-haiku-4-5")

    session.append({"role": "user", "content": "Where is my parcel?"})
    request = session.prepare(lambda summary: client.messages.create(**summary.body))
    session.record(request, client.messages.create(**request.body))

`AsyncStore` and `AsyncSession` have the same methods for asyncio.
"""

from . import _native, errors, types
from ._blocking import Compaction, Session, Store
from ._requests import AsyncCompaction, Request
from ._session import AsyncSession, NewItem, recall_definition
from ._store import AsyncStore
from ._summarizers import Command, Extractive, Named, Summarizer, SummaryRequest
from .errors import FoldlogError

__version__ = _native.VERSION
__all__ = [
    "AsyncCompaction",
    "AsyncSession",
    "AsyncStore",
    "Command",
    "Compaction",
    "Extractive",
    "FoldlogError",
    "Named",
    "NewItem",
    "Request",
    "Session",
    "Store",
    "Summarizer",
    "SummaryRequest",
    "errors",
    "recall_definition",
    "types",
]
