"""Megatron's documents."""

import itertools
import pickle
import struct

import numpy as np
import pytest

import aioloader as al
from tests.files import numbered, read, refused, samples
from tests.support import check_resume_at_every_step, write_files


def megatron(sequences, documents=None, name="a"):
    """As Megatron-LM's `_IndexWriter` writes it."""
    lengths = list(map(len, sequences))
    documents = range(len(lengths) + 1) if documents is None else documents
    offsets = [0, *itertools.accumulate(4 * length for length in lengths)][:-1]
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, len(lengths), len(documents))
    index += struct.pack(f"<{len(lengths)}i", *lengths)
    index += struct.pack(f"<{len(offsets) + len(documents)}q", *offsets, *documents)
    tokens = b"".join(np.array(sequence, "<i4").tobytes() for sequence in sequences)
    return {f"{name}.idx": index, f"{name}.bin": tokens}


def documents_in(source, **options):
    return [row["input_ids"] for row in read(source, **options)]


def test_a_real_corpus_equals_its_bytes_locally_and_over_http(data, serve):
    files = {path.name: path.read_bytes() for path in (data / "megatron").glob("ag_news.*")}
    pairs = zip(*(struct.unpack_from(*at) for at in [
        ("<100i", files["ag_news.idx"], 34), ("<100q", files["ag_news.idx"], 434)
    ]), strict=True)  # fmt: skip
    expected = [[*struct.unpack_from(f"<{n}i", files["ag_news.bin"], at)] for n, at in pairs]
    assert sum(map(len, expected)) == 5945
    for source in (data / "megatron/ag_news.idx", f"{serve(files).url}/ag_news.idx"):
        assert documents_in(source) == expected
        rows = samples(al.load_stream(source).pack(145))
        assert np.concatenate([row["input_ids"] for row in rows]).tolist() == [
            token for document in expected for token in document
        ]


def test_sentences_are_joined_into_documents_and_tokens_are_still_read(tmp_path):
    write_files(tmp_path, megatron([[1, 2], [3], [4, 5, 6]], [0, 2, 2, 3]))
    write_files(tmp_path, megatron([], name="b") | megatron([[7], [8]], [0], name="c"))
    for source in (tmp_path, tmp_path / "*.idx", tmp_path / "*"):
        assert documents_in(source) == [[1, 2, 3], [], [4, 5, 6], [7], [8]]
    assert samples(al.load_stream(tmp_path).pack(8))[0]["input_ids"].tolist() == [*range(1, 9)]
    assert al.from_json(al.to_json(al.load(tmp_path)))[-1]["input_ids"].dtype == np.int64
    assert documents_in(tmp_path, sequence_length=3, allow_empty=True) == [[1, 2, 3], [4, 5, 6]]


def test_several_blocks_shuffle_over_http(serve):
    server = serve(megatron([[n] * (3000 + n) for n in range(200)]))
    found = samples(al.load(f"{server.url}/a.idx"), shuffle=True)
    firsts = [row["input_ids"][0] for row in found]
    assert firsts != sorted(firsts) == list(range(200))
    assert all(
        row["input_ids"].tolist() == [n] * (3000 + n) for row, n in zip(found, firsts, strict=True)
    )


def test_a_packed_stream_resumes_at_every_step(tmp_path):
    write_files(tmp_path, megatron([[n] * n for n in range(7)]) | megatron([[9] * 3], name="b"))
    check_resume_at_every_step(lambda: al.load_stream(tmp_path, shuffle=True).pack(4).batch(2))


def test_damage_is_refused(put):
    index, tokens = megatron([[1, 2], [3]]).values()
    put("a.bin", tokens)
    for at in range(len(index)):
        for wrong in (index[:at], index[:at] + bytes([index[at] ^ 64]) + index[at + 1 :]):
            with pytest.raises(al.FormatError, match=r"a\.idx"):
                len(al.load(put("a.idx", wrong)))
    path = put("a.idx", index)
    for wrong, fault in [
        (tokens[:-4], r"a\.bin is truncated"),
        (tokens * 2, r"a\.bin is too long"),
        (tokens[:-1] + b"\xff", "sample 1: it holds the token -"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        put("a.bin", wrong)
        refused(path, fault)


def test_tokens_that_change_under_an_open_dataset_are_an_error(tmp_path):
    dataset = al.load(write_files(tmp_path, megatron([[1], [2]])))
    assert len(dataset) == 2
    write_files(tmp_path, megatron([[1]]))
    with pytest.raises(al.StorageError, match="changed"):
        dataset[1]


def test_the_indexes_of_other_formats_are_not_megatrons(tmp_path):
    write_files(tmp_path, {"a.tar": numbered("tar", [1]), "a.idx": b"0 512\n"})
    assert type(al.load(tmp_path)) is al.TarDataset


def test_a_folder_cache_sees_an_index_that_changes(tmp_path):
    for documents, expected in [([0, 1, 3], [[1], [2, 3]]), ([0, 2, 3], [[1, 2], [3]])]:
        files = megatron([[1], [2], [3]], documents)
        if (tmp_path / "data").exists():
            del files["a.bin"]
        dataset = pickle.loads(pickle.dumps(al.load(write_files(tmp_path / "data", files))))
        kept = dataset.cache("1MB", folder=tmp_path / "kept")
        assert [row["input_ids"].tolist() for row in samples(kept)] == expected
