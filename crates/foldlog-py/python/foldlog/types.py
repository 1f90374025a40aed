"""The shapes of settings and results. They are plain dicts, with the command's JSON fields.

A `seq` is an event's position in its log, from 1. A time is RFC 3339 text, in UTC.
"""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

Dialect = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
Role = Literal["system", "user", "assistant", "tool"]
Trigger = Literal["auto", "manual", "amend", "imported"]


class Pin(TypedDict):
    """Text that every request holds word for word."""

    name: str | None
    text: str


class ModelLimits(TypedDict):
    """What is known of one model's limits. They count while the session is on that model."""

    model: str
    window: int
    max_window: NotRequired[int | None]
    max_input: NotRequired[int | None]
    max_output: NotRequired[int | None]


class Settings(TypedDict, total=False):
    """Fields of a session's configuration. None removes a value."""

    context_limit: int | None
    """The context limit, in place of the model's metadata."""
    max_context: int | None
    """A user's own limit, between the default limit and the model's maximum."""
    model_limits: ModelLimits | None
    custom_endpoint: bool
    """Whether the model is served from your own endpoint."""
    output_reserve: int | None
    """The tokens kept free for the reply, unless `params` sets an output limit."""
    auto_compact: bool
    system: Any
    """The system prompt: a string, or a list of the dialect's own blocks."""
    tools: Any
    """The dialect's own list of tool definitions."""
    params: Any
    """A dict of further request fields, such as `max_tokens`."""
    pins: list[Pin]
    summary_instructions: str | None
    """What the summariser is told beyond the standard instruction."""
    labels: dict[str, str]
    parent: str | None


class Changes(Settings, total=False):
    """What can be changed in a session that exists."""

    model: str


class Config(Changes):
    """A whole configuration, with every field."""

    dialect: Dialect


class Appended(TypedDict):
    """The events that one append added."""

    first: int
    last: int


class Usage(TypedDict):
    """A request's tokens. The input has cached tokens once, and the output includes reasoning."""

    input_tokens: int
    output_tokens: NotRequired[int]
    cache_read_tokens: NotRequired[int]
    cache_write_tokens: NotRequired[int]
    reasoning_tokens: NotRequired[int]


class Budget(TypedDict):
    """The cost of the next request. Unless it is `exact`, the input is an estimate."""

    input_tokens: int
    exact: bool
    limit: int
    reserve: int
    threshold: int
    limit_source: Literal["session", "user", "model", "assumed"]
    clamped_from: NotRequired[int | None]
    fits: bool
    compaction_due: bool
    new_tokens: int


class OpenCall(TypedDict):
    """A call that has no result yet."""

    seq: int
    id: str | None
    name: str | None


class LargeItem(TypedDict):
    """One of the largest items of a refused request."""

    seq: int
    kind: str
    tokens: int


class Compacted(TypedDict):
    """A compaction that was committed."""

    seq: int
    through: int
    tokens_before: int
    tokens_after: int
    before_exact: bool
    trigger: Trigger
    summarizer: str
    replaced_items: int
    kept_items: int


class Progress(TypedDict):
    """A step of a compaction, with a notice to show to the user."""

    step: Literal["waiting", "started", "committed", "failed", "cancelled"]
    attempt: int | None
    notice: str


class Entry(TypedDict):
    """An item with its event. If it is `hidden`, the item is a placeholder."""

    seq: int
    time: str
    role: Role
    item: dict[str, Any]
    hidden: Literal["elided", "erased"] | None
    id: str | None
    metadata: Any


class Snapshot(TypedDict):
    """A summary: as it was `written`, and as the model reads it in `text` and `item`."""

    seq: int
    through: int
    summarizer: str
    text: str
    written: str
    item: dict[str, Any]


class History(TypedDict):
    """The effective history after the event `seq`."""

    seq: int
    instructions: list[Entry]
    snapshot: Snapshot | None
    tail: list[Entry]


class TranscriptSnapshot(TypedDict):
    """Where in a transcript a snapshot ends."""

    seq: int
    through: int


class Transcript(TypedDict):
    """One page of the originals. `next` is the `start` of the next page, if there is one."""

    entries: list[Entry]
    elided: list[int]
    snapshots: list[TranscriptSnapshot]
    next: int | None


class Event(TypedDict):
    """One event of the log. The `body` of a message, call or result is the item."""

    seq: int
    kind: str
    time: str
    id: str
    hash: str
    body: Any
    erased: NotRequired[bool]
    meta: NotRequired[dict[str, Any]]
    item_id: NotRequired[str]
    metadata: NotRequired[Any]


class Attempt(TypedDict):
    """An attempt to compact. If it was committed, `ended` is the snapshot's event."""

    started: int
    time: str
    trigger: Trigger
    outcome: Literal[
        "unfinished", "failed", "live", "superseded", "reverted", "abandoned", "erased"
    ]
    ended: int | None
    reason: str | None
    usage: Usage | None


class Loss(TypedDict):
    """A fact that a compaction took out of the context."""

    text: str
    kind: str
    seq: int
    source: str
    used_again: int | None


class Audit(TypedDict):
    """One snapshot, the originals that it newly covers, and what it lost."""

    seq: int
    snapshot: Snapshot | None
    replaced: list[Entry]
    lost: list[Loss]


class Hit(TypedDict):
    """An event that matches, and its `place` for the model, such as `tail` or `under_snapshot`."""

    session: str
    seq: int
    kind: str
    role: Role | None
    time: str
    place: str
    snapshot: NotRequired[int]
    number: NotRequired[int]
    live: NotRequired[bool]
    text: str


class Replayed(TypedDict):
    """A past request as the model saw it, with what was `recorded` of its reply."""

    through: int
    body: dict[str, Any]
    budget: Budget
    recorded: dict[str, Any]
    erased: bool


class Verified(TypedDict):
    """A log that is whole. Keep `hash` elsewhere, to check against later."""

    seq: int
    hash: str
    erased: int
    anchor: NotRequired[int]


class Erased(TypedDict):
    """One erased event. A `derived` one is a snapshot that was written from erased content."""

    seq: int
    kind: str
    id: str
    derived: bool


class Erasure(TypedDict):
    """What was erased in one session. Text in `permanent` meta or the id goes only by `delete`."""

    session: str
    seq: int | None
    erased: list[Erased]
    permanent: list[int]
    in_id: bool


class SessionInfo(TypedDict):
    """One line of a listing."""

    id: str
    seq: int
    updated: str
    dialect: Dialect
    model: str
    labels: dict[str, str]
    parent: str | None
    created: str
    origin: str


class Replicated(TypedDict):
    """A session that was copied."""

    session: str
    seq: int
    hash: str
    added: int


class Tally(TypedDict):
    """Requests, tokens and compactions, summed."""

    requests: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    compaction_tokens: int
    compactions: int
    compaction_failures: int


class Stats(TypedDict):
    """What sessions have cost, and why compactions failed."""

    total: Tally
    sessions: dict[str, Tally]
    labels: dict[str, Tally]
    models: dict[str, Tally]
    days: dict[str, Tally]
    failures: dict[str, int]
