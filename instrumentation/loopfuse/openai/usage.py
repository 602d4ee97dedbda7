"""Token counts, as OpenAI's two APIs and the servers that imitate them report them."""

from typing import Any

from loopfuse_core.message import fields
from loopfuse_core.pricing import Usage

_NOT_A_COUNT = (TypeError, ValueError, OverflowError)


def read_usage(raw: Any) -> Usage | None:
    count = fields(raw).get
    try:
        inputs = int(count("prompt_tokens") or count("input_tokens") or 0)
        outputs = int(count("completion_tokens") or count("output_tokens") or 0)
        beyond = int(count("total_tokens") or 0) - inputs - outputs
    except _NOT_A_COUNT:
        return None
    if not (inputs or outputs):
        return None  # Some servers write zeros for "not counted".
    sent = fields(count("prompt_tokens_details") or count("input_tokens_details") or {}).get
    got = fields(count("completion_tokens_details") or count("output_tokens_details") or {}).get
    try:
        cached = int(sent("cached_tokens") or count("prompt_cache_hit_tokens") or 0)
        written = int(sent("cache_write_tokens") or 0)
        reasoning = int(got("reasoning_tokens") or count("reasoning_tokens") or 0)
        audio_in, audio_out = int(sent("audio_tokens") or 0), int(got("audio_tokens") or 0)
    except _NOT_A_COUNT:
        cached = written = reasoning = audio_in = audio_out = 0

    # OpenAI's two counts include these parts. Where a server's do not, its total gives it away.
    if beyond > 0 or cached > inputs or reasoning > outputs:
        beyond = max(beyond, 0)
        if cached > inputs or (beyond in (cached, cached + reasoning) and beyond != reasoning):
            inputs, beyond = inputs + cached, max(beyond - cached, 0)
        outputs += beyond or (reasoning if reasoning > outputs else 0)
    return Usage(inputs, outputs, cached, written, reasoning, audio_in, audio_out)
