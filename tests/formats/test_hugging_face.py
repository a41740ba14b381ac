"""Parquet with Hugging Face's features, against what `datasets` itself gives."""

import asyncio
import io

import numpy as np
import pytest
import soundfile
from PIL import Image

import aioloader as al
from tests.files import indexed, need, parquet_bytes, refused
from tests.support import picture, run_script

pa = need("pyarrow")


@pytest.fixture
def hf(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return need("datasets")


@pytest.fixture
def written(hf, tmp_path):
    """Gives a dataset of `datasets` with the one column "v", and the file that it wrote."""

    def write(feature, values):
        theirs = hf.Dataset.from_dict({"v": values}, hf.Features({"v": feature}))
        theirs.to_parquet(tmp_path / "a.parquet")
        return theirs, tmp_path / "a.parquet"

    return write


@pytest.mark.parametrize("mode", ["L", "RGBA", "LA", "CMYK", "F", "1"])
def test_an_image_has_the_mode_of_its_feature_unless_another_is_asked_for(mode, hf, written):
    pixels = picture(9, 12)
    theirs, path = written(hf.Image(mode=mode), [Image.fromarray(pixels)] * 2)
    expected = np.atleast_3d(theirs[0]["v"])
    [batch] = al.load(path).batch(2)
    for found in (indexed(path)[0]["v"], batch["v"][1]):
        np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(indexed(path, image_mode="RGB")[0]["v"], pixels)


def test_what_is_not_to_be_decoded_stays_bytes(hf, written):
    theirs, path = written(hf.List(hf.Image(decode=False)), [[Image.new("L", (4, 4))]])
    assert indexed(path) == [theirs[0]]


def test_a_json_feature_is_parsed(hf, written):
    if not hasattr(hf, "Json"):
        pytest.skip("this version of datasets has no Json feature")
    theirs, path = written(hf.Json(), [{"a": [1, "x"]}, None])
    assert indexed(path) == list(theirs)


def test_audio_has_the_rate_and_channels_of_its_feature_also_once_saved(hf, put, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(file := io.BytesIO(), np.stack([tone(48000)] * 2, 1), 48000, format="WAV")
    clip = {"bytes": file.getvalue(), "path": None}
    audio = hf.Audio(sampling_rate=16000, num_channels=1)
    features = hf.Features({"v": audio, "list": [audio], "raw": hf.Audio(decode=False)})
    table = pa.table({"v": [clip], "list": [[clip]], "raw": [clip]}, features.arrow_schema)
    path = put("a.parquet", parquet_bytes(table))
    asyncio.run(al.save(al.load(path), tmp_path / "saved.tar"))
    for [row] in (indexed(path), indexed(tmp_path / "saved.tar")):
        assert row["raw"] == clip
        for found in (row["v"], *row["list"]):
            assert (found.sample_rate, found.samples.shape) == (16000, (1, 16000))
            np.testing.assert_allclose(found.samples[0, 99:-99], tone(16000)[99:-99], atol=1e-3)


def test_arrays_have_their_shape_and_dtype_whether_datasets_is_imported_or_not(hf, tmp_path):
    grid = np.arange(12).reshape(2, 2, 3)
    features = {
        "fixed": hf.Array2D((2, 3), "float32"),
        "deep": hf.Array3D((1, 2, 3), "uint8"),
        "ragged": hf.Array2D((None, 3), "int16"),
        "inner": {"x": hf.Array2D((2, 3), "int32")},
    }
    values = [grid, grid[:, None], [grid[0], grid[1, :1]], [{"x": rows} for rows in grid]]
    theirs = hf.Dataset.from_dict(dict(zip(features, values, strict=True)), hf.Features(features))
    theirs.to_parquet(path := tmp_path / "a.parquet")
    row = {
        "fixed": np.float32(grid[1]),
        "deep": np.uint8(grid[1:]),
        "ragged": np.int16(grid[1, :1]),
        "inner": {"x": np.int32(grid[1])},
    }
    assert repr(al.load(path)[1]) == repr(row)
    script = f"import aioloader as al; print(al.load({str(path)!r})[1])"
    assert run_script(script).strip() == repr(row)
    [batch] = al.load(path, columns=["fixed"]).batch(2)
    np.testing.assert_array_equal(
        batch["fixed"], theirs.with_format("numpy")[:]["fixed"], strict=True
    )


def test_a_null_array_is_nan_or_none_and_a_misshapen_one_an_error(hf, written, put):
    theirs, path = written(hf.Array2D((1, 2), "float32"), [[[1, 2]], None])
    [batch] = al.load(path).batch(2)
    np.testing.assert_array_equal(batch["v"], theirs.with_format("numpy")[:]["v"])
    theirs, path = written(hf.Array2D((1, 2), "int64"), [None, [[2**62 + 1, 2]]])
    first, second = indexed(path)
    assert (first["v"], second["v"].tolist()) == (None, [[2**62 + 1, 2]])
    table = pa.table({"v": [[[1, 2, 3]]]}, metadata=theirs.features.arrow_schema.metadata)
    refused(put("b.parquet", parquet_bytes(table)), r"lacks its declared shape \[1, 2\]")
