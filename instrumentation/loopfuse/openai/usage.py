"""Token counts, as OpenAI's two APIs and the servers that imitate them report them."""

from typing import Any

import msgspec
from msgspec import Struct

from loopfuse_core.message import fields
from loopfuse_core.pricing import Usage


class _Counts(Struct, gc=False):
    prompt_tokens: int | None = None
    input_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: Any = None
    input_tokens_details: Any = None
    completion_tokens_details: Any = None
    output_tokens_details: Any = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    audio_tokens: int | None = None


_NO_COUNTS = _Counts()


def read_usage(raw: Any) -> Usage | None:
    counts = _counts(raw)
    inputs = counts.prompt_tokens or counts.input_tokens or 0
    outputs = counts.completion_tokens or counts.output_tokens or 0
    if not (inputs or outputs):
        return None  # Some servers write zeros for "not counted".
    sent = _counts(counts.prompt_tokens_details or counts.input_tokens_details)
    got = _counts(counts.completion_tokens_details or counts.output_tokens_details)
    cached = sent.cached_tokens or counts.prompt_cache_hit_tokens or 0
    reasoning = got.reasoning_tokens or counts.reasoning_tokens or 0

    # OpenAI's two counts include these parts. Where a server's do not, its total gives it away.
    beyond = (counts.total_tokens or 0) - inputs - outputs
    if beyond > 0 or cached > inputs or reasoning > outputs:
        beyond = max(beyond, 0)
        if cached > inputs or (beyond in (cached, cached + reasoning) and beyond != reasoning):
            inputs, beyond = inputs + cached, max(beyond - cached, 0)
        outputs += beyond or (reasoning if reasoning > outputs else 0)
    written, audio_in = sent.cache_write_tokens or 0, sent.audio_tokens or 0
    return Usage(inputs, outputs, cached, written, reasoning, audio_in, got.audio_tokens or 0)


def _counts(raw: Any) -> _Counts:
    try:
        return _NO_COUNTS if raw is None else msgspec.convert(fields(raw), _Counts, strict=False)
    except msgspec.ValidationError:
        return _NO_COUNTS
