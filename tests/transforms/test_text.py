import itertools
import json
from collections import Counter

import numpy as np
import pytest

import aioloader as al
from tests.support import assert_same, flat, rng

WORDS = [f"w{number}" for number in range(5000)]
SHAKESPEARE_TOKENS = 301_966 + 36_059  # as karpathy/nanoGPT publishes for this file


def test_words_are_dropped_at_the_rate_but_never_all():
    kept = al.RandomWordDrop(0.2)(" ".join(WORDS), rng()).split(" ")
    assert len(kept) == pytest.approx(4000, abs=100)
    assert kept == sorted(kept, key=lambda word: int(word[1:]))
    assert {al.RandomWordDrop(1)("a b", rng(seed)) for seed in range(20)} == {"a", "b"}
    results = {al.RandomWordDrop(0.5)("a b\nc", rng(seed)) for seed in range(60)}
    assert results == {"a", "b", "c", "a b", "a\nc", "b\nc", "a b\nc"}


def test_swapped_words_move_one_place_and_white_space_stays():
    assert al.RandomWordSwap(1)(" a  b\nc d e") == " b  a\nd c e"
    moves = np.array([int(w[1:]) for w in al.RandomWordSwap(0.1)(" ".join(WORDS), rng()).split()])
    counts = Counter(moves - np.arange(5000))
    assert counts.keys() == {-1, 0, 1}
    assert counts[1] == pytest.approx(5000 * 0.1 / 1.1, abs=60)


def test_character_noise_makes_each_kind_of_typo_at_the_rate():
    typed = Counter(al.CharacterNoise(0.1, "x")(" ".join(["ab"] * 5000), rng()).split(" "))
    assert typed.total() == 5000
    assert typed["ab"] == pytest.approx(5000 * 0.9**2, abs=100)
    assert {"b", "xb", "axb", "ba", "a", "ax", "abx"} <= typed.keys()
    assert set(al.CharacterNoise(1)("привет мир", rng())) <= set("привет мир")


@pytest.mark.parametrize("text", ["", " \n", "one"])
@pytest.mark.parametrize("step", [al.RandomWordDrop(1), al.RandomWordSwap(1), al.CharacterNoise(0)])
def test_too_little_text_stays_as_it_is(step, text):
    sample = {"__key__": "a b", "txt": text, "label": "a b"}
    assert step(sample) == sample


def test_any_function_is_a_tokenizer():
    step, ids = al.Tokenize(lambda text: list(text.encode())), np.array([97, 98])
    assert_same(step("ab"), {"text": "ab", "input_ids": ids})
    assert_same(step(("ab", 1)), ({"text": "ab", "input_ids": ids}, 1))
    assert_same(step({"q": ""}), {"q": "", "input_ids": ids[:0]})
    target = al.Tokenize(lambda text, add: {"input_ids": [len(text) + add]}, into="labels", add=1)
    assert target.on("b")({"a": "x", "b": "yy"})["labels"].tolist() == [3]
    with pytest.raises(TypeError, match="list of integers"):
        al.Tokenize(str.split)("a b")


@pytest.mark.parametrize("way", ["dataset", "stream", "mapped"])
def test_texts_are_tokenized_a_chunk_at_a_time_and_a_bad_one_fails_alone(way):
    sizes = []

    def numbers(texts):
        sizes.append(len(texts))
        return [[int(text)] for text in texts]

    data = al.as_dataset([{"text": "oops" if n == 700 else str(n)} for n in range(3000)])
    steps = al.Compose([al.Lowercase(), al.Tokenize(numbers, batched=True), al.Select("input_ids")])
    data = (data if way == "dataset" else data.stream()).transform(steps)
    loader = (data.map(dict) if way == "mapped" else data).batch(100, on_error="skip")
    assert flat(batch["input_ids"][:, 0] for batch in loader) == [*range(700), *range(701, 3000)]
    assert [(failure.index, failure.stage) for failure in loader.failures] == [(700, "transform")]
    assert len(sizes) < 1000


def as_tiktoken(gpt2):
    tiktoken = pytest.importorskip("tiktoken")
    from tiktoken_ext.openai_public import r50k_pat_str

    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    letters = {chr(byte): byte for byte in printable}
    others = [byte for byte in range(256) if byte not in printable]
    letters |= {chr(256 + place): byte for place, byte in enumerate(others)}
    ranks = {bytes(map(letters.get, t)): n for t, n in gpt2.get_vocab().items() if n < 50256}
    special = {"<|endoftext|>": 50256}
    return tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens=special
    )


@pytest.mark.parametrize("library", ["transformers", "tokenizers", "tiktoken"])
def test_each_librarys_tokenizer_gives_gpt2s_ids(gpt2, data, library):
    tokenizer = {"transformers": gpt2, "tokenizers": gpt2.backend_tokenizer}.get(library)
    step = al.Tokenize(tokenizer or as_tiktoken(gpt2))
    assert step("Hello world")["input_ids"].tolist() == [15496, 995]
    assert len(step("a <|endoftext|>")["input_ids"]) > 1
    lines = al.load(data / "text/input.txt")[:2000].transform(step)
    for batch in lines.batch(500, collate_fn=al.PadCollate(), num_workers=4):
        found = [
            row[:n].tolist()
            for row, n in zip(batch["input_ids"], batch["input_ids_lengths"], strict=True)
        ]
        assert found == [gpt2.encode(text) for text in batch["text"]]


def test_two_steps_share_a_tokenizer_with_different_options(gpt2):
    short = al.Tokenize(gpt2, into="short", truncation=True, max_length=2)
    texts = al.as_dataset(["a b c d"] * 2000).transform(al.Compose([short, al.Tokenize(gpt2)]))
    shapes = {(b["short"].shape, b["input_ids"].shape) for b in texts.batch(50, num_workers=4)}
    assert shapes == {((50, 2), (50, 4))}
    with pytest.raises(ValueError, match="PadCollate"):
        al.Tokenize(gpt2, padding=True)


def test_packing_shakespeare_loses_no_token_across_a_resume(gpt2, data):
    path, eos = data / "text/input.txt", gpt2.eos_token_id
    lines = gpt2(path.read_text().splitlines())["input_ids"]
    expected = flat([*line, eos] for line in lines)
    assert len(expected) == pytest.approx(SHAKESPEARE_TOKENS, abs=5)

    def loader():
        return al.load_stream(path).transform(al.Tokenize(gpt2)).pack(1024, eos).batch(8)

    first, second = loader(), loader()
    batches = list(itertools.islice(first, 17))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    tokens = [batch["input_ids"][batch["segment_ids"] > 0] for batch in [*batches, *second]]
    assert np.concatenate(tokens).tolist() == expected


def test_masking_has_berts_shares_and_spares_special_tokens():
    tokens = np.tile([1, 5, 6, 7], 20_000)
    result = al.MaskTokens(0, 10**6, special_ids=[1])({"input_ids": tokens}, rng())
    ids, chosen = result["input_ids"], result["labels"] != -100
    assert_same(np.where(chosen, result["labels"], ids), tokens)
    assert (chosen[::4].sum(), chosen.sum()) == (0, pytest.approx(9000, abs=300))
    shares = [np.mean(ids[chosen] == 0), np.mean(ids[chosen] == tokens[chosen])]
    np.testing.assert_allclose(shares, [0.8, 0.1], atol=0.015)


def test_masking_leaves_padding_and_overwrites_no_label():
    [row] = al.Stream([[5, 6]]).pack(4).transform(al.MaskTokens(9, p=1))
    assert (row["input_ids"].tolist(), row["labels"].tolist()) == ([9, 9, 0, 0], [5, 6, -100, -100])
    with pytest.raises(ValueError, match="into="):
        al.MaskTokens(9)({"input_ids": [1], "labels": 0})


def test_padding_comes_with_its_mask_and_is_never_masked(gpt2):
    gpt2.pad_token = gpt2.eos_token
    step = al.Tokenize(gpt2, padding="max_length", max_length=3)
    sample = al.MaskTokens(9, p=1)(step("Hello"))
    assert (sample["attention_mask"].tolist(), sample["labels"].tolist()) == (
        [1, 0, 0],
        [15496, -100, -100],
    )
    with pytest.raises(ValueError, match="into="):
        step(sample)


def test_a_tokenizer_with_dropout_is_never_cached():
    tokenizers = pytest.importorskip("tokenizers")
    model = tokenizers.models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.5)
    cached = (
        al.as_dataset(["a" * 200]).transform(al.Tokenize(tokenizers.Tokenizer(model))).cache("1MB")
    )
    assert cached[0]["input_ids"].tolist() != cached[0]["input_ids"].tolist()
