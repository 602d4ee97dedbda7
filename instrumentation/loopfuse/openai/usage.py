"""Token counts, as OpenAI's two APIs and the servers that imitate them report them."""

from typing import Any

from loopfuse_core.message import fields
from loopfuse_core.pricing import Usage

_MOST_TOKENS = 2**40


def read_usage(raw: Any) -> Usage | None:
    counts = _counts(raw)
    inputs = counts.get("prompt_tokens") or counts.get("input_tokens", 0)
    outputs = counts.get("completion_tokens") or counts.get("output_tokens", 0)
    if not (inputs or outputs):
        return None  # Some servers write zeros for "not counted".
    get = fields(raw).get
    sent = _counts(get("prompt_tokens_details") or get("input_tokens_details"))
    got = _counts(get("completion_tokens_details") or get("output_tokens_details"))
    cached = sent.get("cached_tokens") or counts.get("prompt_cache_hit_tokens", 0)
    reasoning = got.get("reasoning_tokens") or counts.get("reasoning_tokens", 0)

    # OpenAI's two counts include these parts. Where a server's do not, its total gives it away.
    beyond = max(counts.get("total_tokens", 0) - inputs - outputs, 0)
    if cached > inputs or (beyond in (cached, cached + reasoning) and beyond != reasoning):
        inputs, beyond = inputs + cached, max(beyond - cached, 0)
    outputs += beyond or (reasoning if reasoning > outputs else 0)
    written, audio_in = sent.get("cache_write_tokens", 0), sent.get("audio_tokens", 0)
    return Usage(inputs, outputs, cached, written, reasoning, audio_in, got.get("audio_tokens", 0))


def _counts(raw: Any) -> dict[str, int]:
    if raw is None:
        return {}
    return {name: n for name, n in fields(raw).items() if type(n) is int and 0 < n < _MOST_TOKENS}
