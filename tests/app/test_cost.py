"""Expected costs are worked by hand from published prices, in dollars a million tokens."""

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loopfuse
from loopfuse.openai.usage import read_usage
from loopfuse_core import wire
from loopfuse_core.pricing import Pricer, Usage
from tests.support.agents import list_rows, run_agent
from tests.support.model_server import Say

HELLO = [{"role": "user", "content": "Hello"}]


def usage(prompt, completion, total=None, cached=0, reasoning=0):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": total or prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


def ask(client, name, how):
    if how == "chat":
        client.chat.completions.create(model=name, messages=HELLO)
    elif how == "chat stream":
        options = {"stream": True, "stream_options": {"include_usage": True}}
        list(client.chat.completions.create(model=name, messages=HELLO, **options))
    elif how == "responses":
        client.responses.create(model=name, input=HELLO)
    else:
        list(client.responses.create(model=name, input=HELLO, stream=True))


@pytest.mark.parametrize("how", ["chat", "chat stream", "responses", "responses stream"])
@pytest.mark.parametrize(
    ("name", "reported", "tokens", "dollars"),
    [
        # 2.50 in, 1.25 cached, 10 out
        ("gpt-4o", usage(2000, 500), (2000, 500), 0.005 + 0.005),
        ("gpt-4o", usage(2000, 500, cached=1600), (2000, 500), 0.001 + 0.002 + 0.005),
        ("gpt-4o", usage(400, 500, total=2500, cached=1600), (2000, 500), 0.008),
        ("openai/gpt-4o", usage(2000, 500), (2000, 500), 0.01),
        # 1.10 in, 4.40 out
        ("o4-mini", usage(1000, 3000, reasoning=2500), (1000, 3000), 0.0011 + 0.0132),
        ("o4-mini", usage(1000, 500, total=4000, reasoning=2500), (1000, 3000), 0.0143),
    ],
    ids=["plain", "cached", "cached apart", "gateway", "reasoning", "reasoning apart"],
)
def test_cost(name, reported, tokens, dollars, how, client, model, spans):
    model.script = lambda body: Say("Hi.", usage=reported)
    ask(client, name, how)
    [span] = spans()
    counts = tuple(span.attributes[f"gen_ai.usage.{side}_tokens"] for side in ("input", "output"))
    assert counts == tokens
    assert span.attributes[wire.COST_USD] == pytest.approx(dollars)
    assert wire.USAGE_ESTIMATED not in span.attributes


@pytest.mark.parametrize(
    ("reported", "counts"),
    [
        (usage("2000", "500", "2500", cached="1600"), Usage(2000, 500, 1600)),
        (usage(2000.0, 500.0), Usage(2000, 500)),
        (usage(2000, 500, cached="n/a"), Usage(2000, 500)),
        (usage(2000, 500) | {"prompt_tokens_details": [1600]}, Usage(2000, 500)),
        (usage(2000, 500, cached=1600, reasoning="n/a"), Usage(2000, 500, 1600)),
        (usage(2000.5, 500), None),
        (usage("many", 500, 2500), None),
        (usage(float("inf"), 500), None),
        ("none", None),
    ],
)
def test_counts_of_an_odd_type_are_read_where_they_can_be(reported, counts):
    assert read_usage(reported) == counts


def test_embeddings_are_priced(client, spans):
    client.embeddings.create(model="text-embedding-3-small", input="a")
    [span] = spans("embeddings")
    assert span.attributes[wire.COST_USD] == pytest.approx(5000 * 0.02e-6)


@pytest.mark.parametrize(
    "policy", [{"prices": {"gpt-4o": {"input": 1, "output": 2, "cached_input": 0.5}}}]
)
def test_the_policys_price_comes_first(client, model, spans):
    model.script = lambda body: Say("Hi.", usage=usage(2000, 500, cached=1000))
    ask(client, "gpt-4o", "chat")
    assert spans()[0].attributes[wire.COST_USD] == pytest.approx(0.001 + 0.0005 + 0.001)


def test_an_unknown_price_is_unknown_and_said_once(client, model, spans, caplog):
    model.script = lambda body: "Hi."
    with loopfuse.session("s") as session:
        for _ in range(2):
            ask(client, "our-own-model", "chat")
    assert [wire.COST_USD in span.attributes for span in spans("chat")] == [False, False]
    assert (session.cost_usd, session.tokens) == (None, 2200)
    assert caplog.text.count("no price is known for the model 'our-own-model'") == 1


@pytest.mark.parametrize(
    "reported", [None, usage(0, 0), usage(10**12, 5), usage(5, 5, cached=10**11)]
)
def test_missing_usage_is_estimated_and_marked(reported, client, model, spans):
    model.script = lambda body: Say("word " * 400, usage=reported)
    messages = [{"role": "user", "content": "text " * 800}]
    list(client.chat.completions.create(model="gpt-4o", messages=messages, stream=True))
    client.chat.completions.create(model="gpt-4o", messages=messages)
    assert len(spans()) == 2
    for span in spans():
        assert span.attributes[wire.USAGE_ESTIMATED] is True
        assert span.attributes[wire.COST_USD] == pytest.approx(0.0025 + 0.005, rel=0.05)


@pytest.mark.parametrize(
    ("policy", "paid_turns"),
    [({"budget": {"cost_usd": 0.01}}, 3), ({"budget": {"tokens": 5000}}, 5)],
)
def test_a_budget_refuses_the_call_after_the_one_that_spent_it(paid_turns, client, model):
    with pytest.raises(loopfuse.SessionStopped) as stop:
        run_agent(client, list_rows)
    assert (stop.value.reason, len(model.requests)) == ("budget", paid_turns)


@pytest.mark.parametrize("policy", [{"budget": {"tokens": 5000}}])
def test_a_token_budget_holds_where_the_price_is_unknown(client, model):
    model.script = lambda body: f"Part {len(model.requests)}."
    with loopfuse.session("s"), pytest.raises(loopfuse.SessionStopped, match="budget"):
        for _ in range(6):
            ask(client, "our-own-model", "chat")


@given(
    st.sampled_from(["gpt-4o", "gpt-5.4", "claude-sonnet-4-5", "gemini-2.5-pro", "sonar"]),
    st.sampled_from([1, 199_999, 200_000, 200_001, 272_000, 272_001]) | st.integers(1, 500_000),
    st.floats(0, 0.5),
    st.integers(0, 50_000),
)
def test_cached_rates_agree_with_the_price_list(name, sent, cached_share, got):
    cached = int(sent * cached_share)
    counts = {"input_tokens": sent, "output_tokens": got}
    counts |= {"cache_read_tokens": cached, "cache_write_tokens": cached}
    provider = "perplexity" if name == "sonar" else None
    listed = genai_prices.calc_price(genai_prices.Usage(**counts), name, provider_id=provider)
    ours = Pricer({}).cost(name, Usage(**counts), provider=provider or "")
    assert ours == pytest.approx(float(listed.total_price))


def test_a_background_response_is_charged_once_when_it_is_fetched(client, model, spans):
    finished = model.answer("/responses", {"model": "gpt-4o", "input": "Hello"})[1]
    queued = finished | {"status": "queued", "output": [], "usage": None}
    answers = iter([queued, queued, finished, finished])
    model.answer = lambda path, body: (200, next(answers))
    with loopfuse.session("s") as session:
        started = client.responses.create(
            model="gpt-4o", input="Hello", extra_body={"background": True}
        )
        for _ in range(3):
            client.responses.retrieve(started.id)
    assert (session.turns, session.tokens) == (1, 1100)
    assert session.cost_usd == pytest.approx(0.0035)
    assert sum(span.attributes.get(wire.COST_USD, 0) for span in spans()) == pytest.approx(0.0035)
