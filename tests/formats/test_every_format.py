"""What holds for all formats alike: storage, compression, ranks, resume and damage."""

import asyncio
import bz2
import gzip
import lzma
import pickle
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aioloader as al
from tests.files import (
    RECORD_ENDINGS,
    WRITERS,
    indexed,
    number_of,
    numbered,
    numbers,
    read,
    refused,
    streamed,
)
from tests.servers import Exchange
from tests.support import (
    check_resume_at_every_step,
    eventually,
    flat,
    run_script,
    settled,
    write_files,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

every_format = pytest.mark.parametrize("ending", WRITERS)
record_formats = pytest.mark.parametrize("ending", RECORD_ENDINGS)


def shards(ending, sizes, pad=3):
    starts = [sum(sizes[:n]) for n in range(len(sizes))]
    return {
        f"part-{n:02d}.{ending}": numbered(ending, range(start, start + size), pad)
        for n, (start, size) in enumerate(zip(starts, sizes, strict=True))
    }


@every_format
def test_a_folder_a_glob_a_range_and_a_list_give_the_same_samples(ending, tmp_path):
    files = shards(ending, [5, 0, 7])
    write_files(tmp_path, files | {"README.md": b"about", "_SUCCESS": b"", f".x.{ending}": b"?"})
    patterns = tmp_path / f"*.{ending}", tmp_path / f"part-{{00..02}}.{ending}", tmp_path / "part-*"
    options = {} if all(files.values()) else {"allow_empty": True}
    for source in (tmp_path, *patterns, [tmp_path / name for name in files]):
        assert numbers(al.load(source, **options)) == list(range(12))
        assert numbers(al.load_stream(source, **options)) == list(range(12))
    dataset = al.load(tmp_path, **options)
    assert [number_of(dataset[index]) for index in (11, 0, 5, -1)] == [11, 0, 5, 11]
    assert dataset.fields == dataset[2:].fields == list(dataset[0])
    assert numbers(pickle.loads(pickle.dumps(dataset))) == list(range(12))
    assert numbers(pickle.loads(pickle.dumps(al.load_stream(tmp_path, **options)))) == list(
        range(12)
    )
    with pytest.raises(IndexError, match="12"):
        dataset[12]


@every_format
@pytest.mark.parametrize("ranges", [True, False])
def test_files_of_several_blocks_read_the_same_over_http(ending, ranges, serve):
    server = serve(shards(ending, [300, 20], pad=9000), lambda asked: asked.file(ranges=ranges))
    source = f"{server.url}/part-{{00..01}}.{ending}"
    assert numbers(al.load_stream(source)) == numbers(al.load(source)) == list(range(320))
    for shuffle in (True, "full"):
        shuffled = numbers(al.load(source), shuffle=shuffle)
        assert shuffled != sorted(shuffled) == list(range(320))


@pytest.mark.parametrize("ending", ["tar", "csv", "parquet", "arrow", "npz", "h5", "sized"])
def test_a_prefix_in_a_bucket_is_a_folder(ending, s3):
    write_files(s3.root / "formats" / ending, shards(ending, [4, 3]))
    source, options = f"s3://formats/{ending}", {"storage_options": s3.options}
    assert numbers(al.load(source, **options)) == list(range(7))
    assert numbers(al.load_stream(source, **options)) == list(range(7))


@record_formats
@pytest.mark.parametrize("codec", [gzip, zstd, bz2, lzma])
def test_every_member_or_frame_is_read_whatever_the_file_is_called(ending, codec, put):
    data = numbered(ending, range(50))
    path = put(f"data.{ending}", codec.compress(data[:99]) + codec.compress(data[99:]))
    assert numbers(al.load(path)) == numbers(al.load_stream(path)) == list(range(50))
    assert number_of(al.load(path)[37]) == 37


@record_formats
@pytest.mark.parametrize(("codec", "suffix"), [(gzip, "gz"), (zstd, "zst")])
def test_compressed_data_that_is_cut_short_says_so(ending, codec, suffix, put):
    data = codec.compress(numbered(ending, range(200)))
    for size in (0, 1, len(data) // 2, len(data) - 1):
        refused(put(f"cut.{ending}.{suffix}", data[:size]), rf"cut\.{ending}.*cut short at byte \d")


@pytest.mark.parametrize("ending", sorted(set(WRITERS) - {"txt"}))
def test_a_file_that_is_cut_short_says_so(ending, put):
    data = numbered(ending, range(1000, 1020))
    size = data.index(b"1010") + 2 if ending in ("csv", "jsonl", "json") else len(data) // 2 + 3
    refused(put(f"cut.{ending}", data[:size]), rf"cut\.{ending}.*(cut short|truncated)")


@every_format
def test_a_git_lfs_pointer_says_so(ending, put):
    numbered(ending, [1])  # which skips without the format's library
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    refused(put(f"data.{ending}", pointer), "Git LFS pointer")


@pytest.mark.parametrize(
    "ending", ["json", "mpk", "tar", "npy", "parquet", "arrow", "feather", "npz"]
)
def test_no_cut_gives_fewer_samples_where_the_format_marks_its_end(ending, tmp_path):
    data, path = numbered(ending, range(6)), tmp_path / f"cut.{ending}"
    end = data.rindex(b"xxx") + 1023 if ending == "tar" else len(data) - 1

    @given(st.integers(1, end))
    def check(size):
        path.write_bytes(data[:size])
        refused(path, r"cut\.")

    check()


@pytest.mark.parametrize("ending", ["jsonl", "msgpack", "tfrecord", "sized"])
def test_only_a_cut_between_records_goes_unnoticed_elsewhere(ending, tmp_path):
    data, path = numbered(ending, range(3)), tmp_path / f"cut.{ending}"
    whole = {len(numbered(ending, range(count))): count for count in range(4)}
    if ending == "jsonl":
        whole |= {size - 1: count for size, count in whole.items()}
    for size in range(len(data)):
        path.write_bytes(data[:size])
        if not size:
            refused(path, r"cut\.\w+ is empty")
        elif size in whole:
            assert numbers(al.load(path)) == list(range(whole[size]))
        else:
            refused(path, r"cut\.\w+, (line \d|record \d at byte \d+): .*cut short")


@pytest.mark.parametrize("ending", [*RECORD_ENDINGS, "npy", "parquet", "arrow", "feather", "npz"])
def test_corruption_is_a_format_error_or_is_read_alike_both_ways(ending, tmp_path):
    data, path = numbered(ending, range(10, 16)), tmp_path / f"bad.{ending}"
    reach = data.rindex(b"xxx") if ending == "tar" else len(data) - 1
    edits = st.tuples(st.integers(0, reach), st.integers(0, 2), st.binary(max_size=2))

    def outcome(way):
        try:
            return len(way(path))
        except al.FormatError as error:
            assert path.name in str(error)  # noqa: PT017
            return None

    @settings(max_examples=80)
    @given(st.lists(edits, min_size=1, max_size=3))
    def check(changes):
        changed = bytearray(data)
        for at, removed, added in changes:
            changed[at : at + removed] = added
        path.write_bytes(changed)
        count = outcome(indexed)
        assert outcome(streamed) == count
        if ending in ("tar", "tfrecord"):  # they have checksums
            assert count in (None, 6)

    check()


@record_formats
def test_a_record_past_the_limit_is_refused_and_the_limit_can_be_raised(ending, put):
    path = put(f"big.{ending}", numbered(ending, range(3), pad=400_000))
    refused(path, r"big\..*max_record_bytes=100,000", max_record_bytes="100kB")
    assert numbers(al.load(path, max_record_bytes="500kB")) == [0, 1, 2]


@pytest.mark.parametrize("ending", ["txt", "jsonl", "json", "csv"])
def test_an_endless_record_is_refused_in_little_memory(ending, put):
    start = {"json": b'["', "csv": b"a,b\n1,"}.get(ending, b"")
    zeros = zstd.compress(b"x" * 2**24)
    path = put(f"bomb.{ending}.zst", zstd.compress(start) + zeros * 1000)
    peak = run_script(f"""
        import tracemalloc
        tracemalloc.start()
        try:
            len(al.load({str(path)!r}, max_record_bytes="1MiB"))
        except al.FormatError as error:
            assert "max_record_bytes" in str(error)
            print(tracemalloc.get_traced_memory()[1])
    """)
    assert int(peak) < 32 * 2**20


@every_format
@pytest.mark.parametrize("sizes", [[5, 4, 3], [11]])
def test_a_file_stream_resumes_at_every_step_on_each_rank(ending, sizes, tmp_path):
    write_files(tmp_path, shards(ending, sizes))
    seen = []
    for rank in range(2):

        def make(rank=rank):
            stream = al.load_stream(tmp_path, shuffle=True).shuffle(3)
            stream = stream.map(lambda sample, rng: (number_of(sample), int(rng.integers(2**62))))
            return al.DataLoader(stream, 2, rank=rank, world_size=2, even=False)

        seen += flat(ids for ids, _ in check_resume_at_every_step(make))
    assert sorted(seen) == sorted([*range(sum(sizes))] * 2)


@pytest.mark.parametrize("sizes", [[10, 10, 3], [23], [2, 2]])
def test_streams_split_by_file_or_by_record_and_leave_no_rank_empty(sizes, tmp_path):
    write_files(tmp_path, shards("jsonl", sizes))

    def share(rank, ranks):
        return numbers(al.load_stream(tmp_path), rank=rank, world_size=ranks, even=False)

    assert [share(rank, 4) for rank in range(4)] == [[*range(r, sum(sizes), 4)] for r in range(4)]
    if len(sizes) == 3:
        assert [share(0, 2), share(1, 2)] == [[*range(10), 20, 21, 22], [*range(10, 20)]]


def test_uneven_shards_with_a_corrupt_sample_give_ranks_equal_steps(tmp_path):
    files = shards("jsonl", [10, 10, 3])
    files["part-01.jsonl"] = files["part-01.jsonl"].replace(b": 14", b": ?")
    write_files(tmp_path, files)
    options = {"world_size": 2, "steps_per_epoch": 3, "on_error": "skip"}
    loaders = [al.load_stream(tmp_path).batch(3, rank=rank, **options) for rank in range(2)]
    first, second = ([batch["n"].tolist() for batch in loader] for loader in loaders)
    assert (first, second) == (
        [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
        [[10, 11, 12], [13, 15], [16, 17, 18]],
    )
    assert loaders[1].failures[0].key == f"{tmp_path}/part-01.jsonl, line 5"


@pytest.mark.parametrize("ending", ["tar", "jsonl", "csv", "sized"])
def test_a_resumed_stream_seeks(ending, serve):
    server = serve(shards(ending, [400, 400], pad=10_000))
    loader = al.load_stream(server.urls).batch(10, collate_fn=list)
    for step, _ in enumerate(loader, 1):
        if step == 78:
            state = loader.state_dict()
    server.sent = 0
    resumed = al.load_stream(server.urls).batch(10, collate_fn=list)
    resumed.load_state_dict(state)
    assert [number_of(sample) for sample in flat(resumed)] == list(range(780, 800))
    assert server.sent < sum(map(len, server.files.values())) / 6  # their heads, and the rest


def test_a_stream_state_is_refused_for_other_files(put):
    path = put("a.jsonl", numbered("jsonl", range(9)))
    loader = al.load_stream(path).batch(2)
    next(iter(loader))
    others = put("b.jsonl", path.read_bytes()), put("a.jsonl", numbered("jsonl", range(8)))
    for other, reason in zip(others, ("other files", "has changed"), strict=True):
        resumed = al.load_stream(other).batch(2)
        resumed.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match=reason):
            list(resumed)


def test_a_stream_starts_before_later_files_are_touched_and_ends_at_a_fault(put):
    paths = [put("a.json", numbered("json", range(5))), put("b.json", '[{"n": 5}, {"n": 6}, {"n"')]
    seen = []
    with pytest.raises(al.FormatError, match=r"b\.json, item 2 on line 1: the file is truncated"):
        seen.extend(
            map(
                number_of,
                flat_lazily(al.load_stream(paths).batch(1, collate_fn=list, on_error="skip")),
            )
        )
    assert seen == list(range(7))


def flat_lazily(batches):
    for batch in batches:
        yield from batch


def test_a_shard_whose_connection_drops_gives_each_sample_once(serve):
    files = shards("tar", [100], pad=20_000)
    server = serve(files, lambda asked: asked.file(cut=0.4 if asked.attempt == 2 else None))
    assert numbers(al.load_stream(server.urls)) == list(range(100))
    assert server.sent == len(files["part-00.tar"])


@every_format
def test_a_file_that_changes_under_an_open_dataset_is_an_error(ending, put):
    dataset = al.load(put(f"data.{ending}", numbered(ending, range(200))))
    assert len(dataset) == 200
    put(f"data.{ending}", numbered(ending, range(3)))
    with pytest.raises(al.StorageError, match="changed"):
        dataset[150]


@pytest.mark.parametrize("open_it", [al.load, al.load_stream])
async def test_closing_a_loader_abandons_a_read_that_hangs(open_it, serve, caplog):
    def answer(asked):
        start = int(asked.headers["Range"][6:].partition("-")[0])
        return asked.wait(60) if start > 1_500_000 else Exchange.file(asked)

    server = serve({"data.npy": numbered("npy", range(400), pad=10_000)}, answer)
    async with open_it(server.urls).batch(8) as loader:
        assert (await anext(aiter(loader)))["n"].tolist() == list(range(8))
    assert "stuck" not in caplog.text


async def test_a_scan_stops_when_nobody_waits_and_a_state_does_not_wait_for_it(serve):
    server = serve(shards("jsonl", [1] * 400), lambda asked: asked.wait(0.05) and asked.file())
    loader = al.load(server.urls).batch(100, shuffle=True)
    waiting = asyncio.ensure_future(anext(aiter(loader)))
    await eventually(lambda: len(server.requests) > 20)
    waiting.cancel()
    state = loader.state_dict()
    await loader.aclose()
    assert await settled(lambda: len(server.requests)) < 400
    loader.load_state_dict(state)
    assert len([batch async for batch in loader]) == 4


def test_constructors_do_no_io_and_check_their_options(tmp_path):
    absent = al.load(tmp_path / "absent.csv")
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        len(absent)
    with pytest.raises(TypeError, match="CsvDataset has no option 'colums'"):
        al.load("a.csv", colums=["a"])
    with pytest.raises(TypeError, match="TextDataset has no option 'label'"):
        al.load("a.txt", label="a")
    with pytest.raises(ValueError, match="encoding"):
        al.load("a.txt", encoding="base64")
    with pytest.raises(ValueError, match="empty"):
        al.load([])


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.parquet", "pyarrow", "parquet"),
        ("a.arrow", "pyarrow", "parquet"),
        ("a.h5", "h5py", "hdf5"),
        ("a.zarr", "zarr", "zarr"),
        ("a.msgpack", "msgpack", "msgpack"),
        ("a.tfrecord", "google_crc32c", "tfrecord"),
    ],
)
def test_a_missing_library_names_its_extra(name, module, extra):
    message = run_script(f"""
        assert {module!r} not in sys.modules
        sys.modules[{module!r}] = None
        try:
            al.load({name!r})
        except ImportError as error:
            print(error)
    """)
    assert f"aioloader[{extra}]" in message


@pytest.mark.parametrize("ending", sorted(set(RECORD_ENDINGS) - {"tar"}))
@pytest.mark.parametrize("empty", [0, 1])
def test_a_shard_of_zero_bytes_is_an_error_unless_it_is_allowed(ending, empty, put):
    paths = [put(f"{n}.{ending}", b"" if n == empty else numbered(ending, [7, 8])) for n in (0, 1)]
    refused(paths, rf"{empty}\.{ending} is empty.*allow_empty=True")
    assert list(map(number_of, read(paths, allow_empty=True))) == [7, 8]


@pytest.mark.parametrize("ending", sorted(set(RECORD_ENDINGS) - {"tar"}))
@pytest.mark.parametrize(("codec", "suffix"), [(gzip, "gz"), (zstd, "zst")])
def test_a_shard_that_unpacks_to_nothing_is_an_error_too(ending, codec, suffix, put):
    paths = [
        put(f"0.{ending}", numbered(ending, [7, 8])),
        put(f"1.{ending}.{suffix}", codec.compress(b"")),
    ]
    refused(paths, rf"1\.{ending}\.{suffix} is empty: it unpacks to nothing.*allow_empty=True")
    assert list(map(number_of, read(paths, allow_empty=True))) == [7, 8]


def test_tokens_of_zero_bytes_are_an_error_too(put):
    paths, options = (
        [put("a.bin", b"\1\2"), put("b.bin", b"")],
        {"sequence_length": 2, "dtype": "u1"},
    )
    refused(paths, r"b\.bin is empty", **options)
    assert read(paths, allow_empty=True, **options) == [{"input_ids": [1, 2]}]


def test_an_index_that_was_made_without_a_check_does_not_spare_it(put, tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path / "cache"))
    path = put("a.tsv", "n\ts\n" + f"1\t{'x' * 50_000}\n" * 90 + '2\t"a\n3\tb"\n')
    assert len(al.load(path, quotechar='"')) == 91
    assert len(list(tmp_path.glob("cache/indexes-v1/*"))) == 1
    refused(path, "line 92 through line 93")


def test_a_cached_index_knows_which_fields_are_floats(put, tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path / "cache"))
    path = put("a.jsonl", f'{{"x": 1, "s": "{"x" * 50_000}"}}\n' * 90 + '{"x": 0.5}\n')
    for options in ({"columns": ["s"]}, {}, {}):
        first = al.load(path, **options)[0]
        assert options or type(first["x"]) is float
    assert len(list(tmp_path.glob("cache/indexes-v1/*"))) == 2
