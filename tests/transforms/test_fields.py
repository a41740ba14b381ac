import collections
import pickle

import numpy as np
import pytest

import aioloader as al
from tests.support import picture, plain

ONES = np.ones(2)
Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (ONES, [2, 2]),
        ((ONES, ONES), [[2, 2], [1, 1]]),
        (Pair({"x": ONES}, ONES), [{"x": [2, 2]}, [1, 1]]),
        ({"features": ONES, "weights": ONES}, {"features": [2, 2], "weights": [1, 1]}),
        ({"x": ONES, "label": ONES, "id": np.int64(1)}, {"x": [2, 2], "label": [1, 1], "id": 1}),
    ],
)
def test_built_ins_act_on_the_features_alone(sample, expected):
    result = al.Add(1)(sample)
    assert (type(result), plain(result)) == (type(sample), expected)
    assert ONES.tolist() == [1, 1]


@pytest.mark.parametrize("sample", [{"a": ONES, "b": ONES}, {"label": ONES, "name": "x"}])
def test_no_single_field_is_an_error_that_lists_them(sample):
    with pytest.raises(ValueError, match=str(list(sample)).replace("[", r"\[")):
        al.Add(1)(sample)


def test_on_is_explicit_and_one_compose_serves_several_fields():
    steps = [al.CenterCrop(2), al.ToTensor(), al.Add(1).on("a"), al.Compose([np.negative]).on("b")]
    sample = {"image": picture(5, 5), "a": ONES, "b": ONES}
    for chain in (steps, [steps[3], *steps[:3]]):
        [batch] = al.as_dataset([sample]).transform(al.Compose(chain)).batch(1)
        assert batch["image"].shape == (1, 3, 2, 2)
        assert (batch["a"].tolist(), batch["b"].tolist()) == ([[2, 2]], [[-1, -1]])
    with pytest.raises(ValueError, match=r"no field 'c'.*'image', 'a', 'b'"):
        al.Add(1).on("c")(sample)


def test_a_step_on_a_place_in_a_list_is_not_lost_in_collate():
    [[[first, second]]] = al.as_dataset([[ONES, ONES]]).transform(al.Add(1).on(1)).batch(1)
    assert (first.tolist(), second.tolist()) == ([1, 1], [2, 2])


def test_built_ins_are_immutable_and_pickle():
    step = al.Resize(8)
    with pytest.raises(AttributeError):
        step.size = 9
    recipe = al.Compose([step.on("image"), al.ToTensor(), al.Expression("x*a", a=2)])
    sample = {"image": picture(20, 30)}
    assert plain(recipe(sample)) == plain(pickle.loads(pickle.dumps(recipe))(sample))
    assert repr(step).startswith("Resize(size=8, ")
    assert ".on(" not in repr(step)


def test_a_function_that_assigns_to_its_sample_spares_the_dataset():
    def increment(sample):
        sample["n"] += 1
        return sample

    dataset = al.as_dataset([{"n": 0}]).transform(increment)
    assert dataset[0] == dataset[0] == {"n": 1}


def test_a_function_that_forgets_to_return_is_named():
    with pytest.raises(TypeError, match="print returned None"):
        al.Compose([print])(1)


async def fetch(sample):
    return sample


@pytest.mark.parametrize("step", [fetch, al.ToTensor, [al.ToTensor()], "resize"])
def test_what_is_not_a_transform_is_refused(step):
    with pytest.raises(TypeError):
        al.as_dataset([1]).transform(step)


@pytest.mark.parametrize("form", ["pil", "torch"])
def test_torchvisions_transforms_need_apply(tv, form):
    flip, image = tv.RandomVerticalFlip(1), picture(6, 8)
    with pytest.raises(TypeError, match=r'al\.Apply\(fn, on="image", input="pil"\)'):
        al.Compose([flip])
    result = al.Apply(flip, on="image", input=form)({"image": image, "label": 1})
    np.testing.assert_array_equal(result["image"], image[::-1], strict=True)
