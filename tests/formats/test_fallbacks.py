"""A fast path that a format can't take is counted."""

import io

from PIL import Image

import aioloader as al
from tests.files import need, parquet_bytes


def test_rows_that_arrow_leaves_to_the_standard_reader_are_counted(put):
    need("pyarrow")
    for cell, expected in (("1.5", 0), ("1,5", 3000)):
        loader = al.load(put("a.csv", "a;b\n" + f"{cell};2\n" * 3000)).batch(3000)
        assert next(iter(loader))["a"].tolist() == [1.5] * 3000
        assert loader.stats().fallbacks.get("Arrow's CSV reader", 0) == expected


def test_small_pngs_that_are_decoded_one_by_one_are_counted(put):
    def png(side):
        Image.effect_noise((side, side), 50).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": "a.png"}

    for sides, expected in (([16, 16, 16], 0), ([16, 17, 16], 3)):
        path = put("a.parquet", parquet_bytes({"image": list(map(png, sides))}))
        loader = al.load(path).batch(3, collate_fn=list)
        assert [len(sample["image"]) for sample in next(iter(loader))] == sides
        assert loader.stats().fallbacks.get("small PNGs together", 0) == expected
