"""`ow.save` and `ow.load`."""

import io
import math
import pickle

import numpy as np
import pytest
import safetensors.numpy
from support import normal

import opwright as ow
from opwright import nn, optim
from opwright.errors import ArgumentTypeError, InputFileError, LimitError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("dtype", [ow.float32, ow.float16, ow.bfloat16, ow.int32, ow.bool])
def test_tensors_come_back_whole(file, dtype):
    x = (ow.tensor(normal(3, 5)) * 2).to(ow.int32 if dtype is ow.bool else dtype).to(dtype)
    views = [x, x.mT, x[1, 1], x[:0], x[1:, 1:]]
    ow.save(views, file)
    for ours, theirs in zip(ow.load(file), views, strict=True):
        assert (ours.dtype, ours.shape, ours.tolist()) == (dtype, theirs.shape, theirs.tolist())


def test_containers_and_plain_values_come_back_whole(file):
    plain = {0: (1, 2.0, [None, True]), "0": ["tensor", "a", False], (1, "é\ud800"): -math.inf, "big": 2**70, "e": {}}
    x, y = ow.tensor([1.0], requires_grad=True), ow.tensor([2])
    ow.save({**plain, "a.b": x, "a": {"b": y, "c": x}, "__metadata__": y + 1, "\ud800": y + 2, "n": np.int64(4)}, file)
    found = ow.load(str(file), map_location="cpu")
    assert repr({key: found[key] for key in plain}) == repr(plain)
    assert found["a.b"] is found["a"]["c"]
    assert found["a.b"].requires_grad
    assert [found["a"]["b"].item(), found["__metadata__"].item(), found["\ud800"].item(), found["n"]] == [2, 3, 4, 4]


def test_a_run_resumes_with_the_same_bits(file):
    def parts():
        model = nn.Linear(3, 2)
        optimizer = optim.AdamW(model.parameters())
        return model, optimizer, optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)

    def train(model, optimizer, schedule):
        for _ in range(3):
            optimizer.zero_grad()
            model(ow.tensor(normal(4, 3))).sin().sum().backward()
            optimizer.step()
            schedule.step()
        return model.weight.tolist()

    first, second = parts(), parts()
    train(*first)
    ow.save([part.state_dict() for part in first], file)
    for part, state in zip(second, ow.load(file), strict=True):
        part.load_state_dict(state)
    assert train(*second) == train(*first)


def test_state_dicts_go_to_and_from_other_libraries(file):
    model = nn.Sequential(nn.Linear(3, 2))
    ow.save(model.state_dict(), file)
    arrays = safetensors.numpy.load_file(file)
    assert {name: x.tolist() for name, x in arrays.items()} == {n: x.tolist() for n, x in model.state_dict().items()}
    safetensors.numpy.save_file({"count": np.array(7), "wide": np.array([0.5])}, file)
    assert {name: x.tolist() for name, x in ow.load(file).items()} == {"count": 7, "wide": [0.5]}


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(file):
    ow.save(5, file)
    circle = []
    circle += [circle, circle]
    for value, error, message in [
        ({"m": [nn.Linear(1, 1)]}, ArgumentTypeError, r"obj\['m'\]\[0\] is a Linear.*state_dict"),
        ({1, 2}, ArgumentTypeError, "obj is a set"),
        (circle, LimitError, "holds itself"),
        ("x" * (41 << 20), LimitError, "40 MiB"),
    ]:
        with pytest.raises(error, match=message):
            ow.save(value, file)
    with pytest.raises(ArgumentTypeError, match="must be a path"):
        ow.save(5, io.StringIO())
    assert ow.load(file) == 5


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"opwright.save": "2"}, "needs a later opwright"),
        *(
            ({"opwright.save": "1", "outline": text}, "outline is damaged")
            for text in ("[", '["set"]', '["tensor","gone",false]', '["dict",1]', "[" * 100_000)
        ),
    ],
    ids=range(6),
)
def test_a_damaged_or_later_outline_is_refused(file, metadata, message):
    safetensors.numpy.save_file({"x": np.ones(1, np.float32)}, file, metadata)
    with pytest.raises(InputFileError, match=message):
        ow.load(file)


def test_pickles_and_cut_files_are_refused(file):
    ow.save(ow.tensor([1.0, 2.0]), file)
    for data in (file.read_bytes()[:-1], pickle.dumps({"weight": [1.0]}), b""):
        file.write_bytes(data)
        with pytest.raises(InputFileError, match="truncated, or not a safetensors file"):
            ow.load(file)
