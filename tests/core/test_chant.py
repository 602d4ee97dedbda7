import json

import pytest

from loopfuse_core.rules.chant import Chant
from tests.core.runs import ALPHABETS, Writer


def cut_at(stream, piece=400):
    chant = Chant()
    starts = range(0, len(stream), piece)
    return next((at + piece for at in starts if chant.feed(stream[at : at + piece])), None)


@pytest.mark.parametrize("script", ALPHABETS)
@pytest.mark.parametrize("sentences", [1, 5, 20])
def test_a_repeated_passage_is_cut_off(script, sentences):
    writer = Writer(script)
    opening, passage = writer.text(30), writer.text(sentences)
    at = cut_at(opening + passage * 2000)
    assert len(opening) < at <= len(opening) + max(2000, 8 * len(passage)) + 1000


@pytest.mark.parametrize("unit", ["the ", "\n", " ", "0, ", "| a | b |\n"])
def test_any_endless_unit_is_cut_off_in_the_end(unit):
    assert cut_at(unit * 40_000) <= 17_000


@pytest.mark.parametrize(
    "stream",
    [
        "".join(f"| item {n} | in stock | warehouse north | yes |\n" for n in range(2000)),
        "| n/a | n/a | n/a |\n" * 300,
        "".join(f"{n}. Check that the valve is closed before you go on.\n" for n in range(2000)),
        "".join(f"def test_{n}():\n    assert client.get('/').ok\n\n\n" for n in range(2000)),
        "    total += step()\n" * 300,
        "print('hello world')\n" * 300,
        "- pending\n" * 400,
        "name,unknown,unknown\n" * 300,
        json.dumps([[0] * 50] * 50),
        "".join(Writer(seed=n).text(4) + "Row, row, row your boat. " * 4 for n in range(100)),
    ],
    ids=range(10),
)
def test_tables_lists_and_code_are_spared(stream):
    assert cut_at(stream) is None
