"""`pack` with per-token fields and whole documents, and `bucket`."""

import json

import numpy as np
import pytest

import aioloader as al
from tests.support import check_resume_at_every_step, epoch, flat, plain, rng

CHAT = {"input_ids": [1, 2, 3], "labels": [-100, 2, 3], "loss_mask": [0, 1, 1]}
PROMPT = {"input_ids": [4, 5], "labels": [-100, -100], "loss_mask": [0, 0]}


def rows(documents, length, eos=None, **options):
    return list(map(plain, al.Stream(documents).pack(length, eos, **options)))


def test_labels_and_the_mask_are_cut_and_padded_with_their_tokens():
    first, second = rows([CHAT, PROMPT], 5, eos=9)
    assert first == {
        "input_ids": [1, 2, 3, 9, 4],
        "position_ids": [0, 1, 2, 3, 0],
        "segment_ids": [1, 1, 1, 1, 2],
        "labels": [-100, 2, 3, 9, -100],
        "loss_mask": [0, 1, 1, 1, 0],
    }
    assert (second["input_ids"], second["labels"]) == ([5, 9, 9, 9, 9], [-100] * 5)
    assert second["loss_mask"] == [0] * 5


def test_pad_names_further_fields_and_fillers_and_dtypes_are_kept():
    document = CHAT | {
        "weights": np.float32([0.5, 1, 2]),
        "spans": [[0, 1], [1, 2], [2, 3]],
        "loss_mask": [False, True, True],
        "title": "no field of tokens",
    }
    pad = {"weights": 0.0, "spans": -1, "labels": None, "input_ids": 7}
    [row] = al.Stream([document]).pack(5, eos=9, pad=pad)
    assert plain(row) == {
        "input_ids": [1, 2, 3, 9, 7],
        "position_ids": [0, 1, 2, 3, 0],
        "segment_ids": [1, 1, 1, 1, 0],
        "loss_mask": [False, True, True, True, False],
        "weights": [0.5, 1, 2, 0, 0],
        "spans": [[0, 1], [1, 2], [2, 3], [-1, -1], [-1, -1]],
    }
    assert [str(values.dtype) for values in row.values()][2:] == [
        "int64",
        "bool",
        "float32",
        "int64",
    ]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (CHAT | {"labels": [1, 2]}, '"labels" has 2 values, and "input_ids" has 3 tokens'),
        (CHAT | {"labels": 1}, '"labels" has one value'),
        (CHAT | {"labels": None}, '"labels" has values that are no numbers'),
        ({"input_ids": [1]}, r"fields are \[\], where pack expects \['labels', 'loss_mask'\]"),
    ],
)
def test_a_field_that_does_not_match_its_tokens_names_the_sample(odd, reason, whole):
    with pytest.raises(al.SampleError, match=f"sample 1: .*{reason}"):
        rows([CHAT, odd], 8, whole_documents=whole)


def test_the_fields_must_agree_from_window_to_window():
    with pytest.raises(al.SampleError, match=r"sample 2: .*pack expects"):
        rows([CHAT, CHAT, [1], [2]], 8, whole_documents=True, window=2)


def test_a_field_that_pad_names_must_be_there():
    with pytest.raises(al.SampleError, match=r"sample 0: .*'lables'"):
        rows([CHAT], 8, pad={"lables": -1})


def segments(row):
    ids, numbers = np.array(row["input_ids"]), np.array(row["segment_ids"])
    return [ids[numbers == number].tolist() for number in range(1, numbers.max() + 1)]


def test_whole_documents_go_where_they_fit_best():
    documents = [[size] * size for size in (3, 6, 5, 4, 2)]
    found = [segments(row) for row in rows(documents, 10, whole_documents=True)]
    assert sorted([piece[0] for piece in row] for row in found) == [[3, 5, 2], [6, 4]]
    assert sorted(flat(found)) == sorted(documents)


def test_a_document_that_is_too_long_fails_or_is_split_or_truncated():
    documents = [[1, 2], list(range(10, 16))]
    with pytest.raises(al.SampleError, match=r"sample 1: .*7 tokens, and a row holds 4.*too_long"):
        rows(documents, 4, 9, whole_documents=True)
    for too_long, expected in (
        ("split", [[1, 2, 9], [10, 11, 12, 13], [14, 15, 9]]),
        ("truncate", [[1, 2, 9], [10, 11, 12, 13]]),
    ):
        found = rows(documents, 4, 9, whole_documents=True, too_long=too_long)
        assert sorted(flat(map(segments, found))) == expected


@pytest.mark.parametrize("options", [{}, {"whole_documents": True, "window": 6}])
def test_rows_with_labels_resume_at_every_step(options):
    documents = [{"input_ids": [n] * (n % 7), "labels": [-n] * (n % 7)} for n in range(1, 22)]
    documents[4]["labels"] = [0]
    stream = al.Stream(documents).shuffle(4).pack(8, **options)
    batches = check_resume_at_every_step(lambda: stream.batch(2, on_error="skip"), 1)
    tokens, labels = (flat(flat(b[name] for b in batches)) for name in ("input_ids", "labels"))
    assert [-token or -100 for token in tokens] == labels
    assert sorted(filter(None, tokens)) == flat([n] * (n % 7) for n in range(1, 22) if n != 5)


@pytest.mark.parametrize("options", [{}, {"whole_documents": True}])
def test_failures_are_judged_against_documents_and_not_rows(options):
    documents = [[1] if n % 10 else "no tokens" for n in range(3000)]
    loader = al.Stream(documents).pack(30, **options).batch(4, on_error="skip")
    assert sum(int(batch["input_ids"].sum()) for batch in loader) == 2700


def test_questions_and_answers_fill_their_rows_with_every_label_beside_its_token(data, gpt2):
    pairs = map(json.loads, (data / "csv/jsonl/test.jsonl").read_text().splitlines())
    documents = []
    for question, answer in (gpt2([p["question"], p["answer"]])["input_ids"] for p in pairs):
        documents.append(
            {"input_ids": question + answer, "labels": [-100] * len(question) + answer}
        )
    eos = gpt2.eos_token_id
    packed = list(al.Stream(documents).pack(1024, eos, whole_documents=True))
    assert np.mean([row["segment_ids"] == 0 for row in packed]) < 0.03
    found = [
        [row[name][row["segment_ids"] == number].tolist() for name in ("input_ids", "labels")]
        for row in packed
        for number in range(1, row["segment_ids"].max() + 1)
    ]
    assert sorted(found) == sorted([[*d["input_ids"], eos], [*d["labels"], eos]] for d in documents)
    assert all((row["labels"][row["segment_ids"] == 0] == -100).all() for row in packed)


SECONDS = rng().lognormal(2, 0.7, 8000).clip(0.5, 35).tolist()


def test_buckets_hold_like_lengths_within_their_budget_and_every_sample_once():
    batches = epoch(al.DataLoader(al.Stream(SECONDS).bucket(float, 200, max_batch_size=50)))
    assert sorted(flat(batches)) == sorted(SECONDS)
    assert all(len(batch) * max(batch) <= 200.001 and len(batch) <= 50 for batch in batches)
    assert sum(SECONDS) / sum(len(batch) * max(batch) for batch in batches) > 0.95


def test_the_ranks_of_a_step_get_like_lengths_through_many_rounds():
    stream = al.Stream(SECONDS).shuffle(500).bucket(float, 200, 700)
    loaders = [al.DataLoader(stream, rank=r, world_size=4, steps_per_epoch=300) for r in range(4)]
    longest = np.array([[batch.max() for batch in loader] for loader in loaders])
    assert np.median(longest.max(0) / longest.min(0)) < 1.3
    assert np.median(longest[0, 1:] / longest[0, :-1]) != pytest.approx(1, abs=0.2)


def test_a_length_may_be_a_field_and_a_loader_collates_each_list():
    clips = [al.Audio(np.ones((1, size), np.float32), 10) for size in (30, 10, 28, 9)]
    for name, values, budget in (
        ("ids", [[7] * size for size in (30, 10, 28, 9)], 60),
        ("seconds", [3.0, 1.0, 2.8, 0.9], 6),
        ("audio", clips, 6),
    ):
        stream = al.Stream([{"n": n, name: v} for n, v in enumerate(values)]).bucket(name, budget)
        assert sorted([sample["n"] for sample in some] for some in stream) == [[0, 2], [1, 3]]
        loader = al.DataLoader(stream, collate_fn=al.PadCollate())
        assert sorted(batch["n"].tolist() for batch in loader) == [[0, 2], [1, 3]]
        assert loader.stats().samples == 4


@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 7}])
def test_buckets_resume_at_every_step_and_pass_over_what_is_too_long(options):
    stream = al.Stream(range(1, 24)).shuffle(5).bucket(float, 20, window=8)
    batches = check_resume_at_every_step(lambda: al.DataLoader(stream, on_error="skip", **options))
    assert max(flat(batches)) <= 20
    with pytest.raises(al.SampleError, match=r"sample 2.: .*above max_padded=20"):
        epoch(al.DataLoader(stream))


def test_bucket_is_the_last_step_and_sets_the_batch_size():
    stream = al.Stream(range(9)).bucket(float, 20)
    for later in (lambda: stream.shuffle(2), lambda: al.mix([stream])):
        with pytest.raises(TypeError, match="last step"):
            later()
    with pytest.raises(ValueError, match="leave out batch_size"):
        stream.batch(4)
