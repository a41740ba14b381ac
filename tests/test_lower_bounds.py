"""What fails on versions just below those that pyproject.toml allows."""

import numpy as np
import pytest

import aioloader as al


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, None), (None, 1)])
def test_clip_keeps_a_missing_value_missing(low, high, dtype):
    values = np.resize(np.array([np.nan, -2, 0.5, 2], dtype), (8, 50_000))
    [batch] = al.TensorDataset(x=values).transform(al.Clip(low, high).on("x")).batch(8)
    np.testing.assert_array_equal(batch["x"], np.clip(values, low, high))
