import copy
import dataclasses
import pickle
from dataclasses import dataclass

import pytest

from envaudit.model.architectures import Coverage, coverage, describe
from envaudit.model.documents import read_environment, snapshot_document
from envaudit.model.errors import InputError
from envaudit.model.versions import is_prerelease, numbers, tagged_cuda
from tests.support import environment, server


@pytest.mark.parametrize(
    ("built", "gpu", "expected"),
    [
        ("sm_86", (8, 9), Coverage.CUBIN),
        ("sm_100", (10, 3), Coverage.CUBIN),
        ("sm_120", (12, 1), Coverage.CUBIN),
        ("sm_75", (7, 0), Coverage.NONE),
        ("sm_90", (10, 0), Coverage.NONE),
        ("sm_100", (12, 0), Coverage.NONE),
        ("sm_90a", (9, 0), Coverage.CUBIN),
        ("sm_100a", (10, 3), Coverage.NONE),
        ("sm_100f", (10, 3), Coverage.CUBIN),
        ("compute_90a", (10, 0), Coverage.NONE),
        ("compute_100f", (12, 0), Coverage.NONE),
        ("compute_90", (12, 0), Coverage.PTX),
        ("compute_90", (8, 6), Coverage.NONE),
        ("sm_80", (8, 7), Coverage.NONE),
        ("sm_87", (8, 9), Coverage.NONE),
        ("sm_70", (7, 2), Coverage.NONE),
        ("sm_101", (11, 0), Coverage.CUBIN),
        ("sm_100", (10, 1), Coverage.NONE),
        ("gfx90a", (9, 0), Coverage.NONE),
    ],
)
def test_which_kernels_run_on_which_gpu(built, gpu, expected):
    assert coverage([built], gpu, (12, 8)) == expected


def test_orin_runs_ampere_kernels_from_cuda_13_2():
    assert coverage(["sm_80"], (8, 7), (13, 0)) == Coverage.NONE
    assert coverage(["sm_80"], (8, 7), (13, 2)) == Coverage.CUBIN


def test_architectures_are_described_in_order():
    assert describe(["sm_100", "compute_100", "sm_90a", "sm_75"]) == "sm_75 sm_90a sm_100, with PTX for sm_100"


@pytest.mark.parametrize(
    ("version", "leading", "cuda", "prerelease"),
    [
        ("2.6.0+cu124", (2, 6, 0), (12, 4), False),
        ("1.5.0+cu92", (1, 5, 0), (9, 2), False),
        ("1.0.1.post2", (1, 0, 1), None, False),
        ("2.7.0.dev20250310+cu124", (2, 7, 0), (12, 4), True),
        ("2.3.0a0+40ec155e58.nv24.03", (2, 3, 0), None, True),
        ("2.1.2+pt21cu118", (2, 1, 2), (11, 8), False),
        ("2.8.3+cu12torch2.8cxx11abiTRUE", (2, 8, 3), None, False),
        ("2.1.0+cu121.with.pypi.cudnn", (2, 1, 0), (12, 1), False),
        ("N/A", (), None, False),
    ],
)
def test_versions_as_they_are_found(version, leading, cuda, prerelease):
    assert (numbers(version), tagged_cuda(version), is_prerelease(version)) == (leading, cuda, prerelease)


def test_a_snapshot_reads_back_as_it_was():
    env = server(packages={"numpy": "2.0.0"}, absent=["toolkit.version"], unknown={"cudnn.version": "unreadable"})
    assert read_environment(snapshot_document(env)) == env


def test_null_is_unknown_and_later_keys_are_passed_over():
    assert environment(torch=None, driver={"version": None}, tomorrow={"a": 1}) == environment()


def test_package_names_are_normalised():
    assert environment(packages={"Flash_Attn": "2.8.3"}).packages == {"flash-attn": "2.8.3"}


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ([], "not an envaudit snapshot"),
        ({"schema_version": 1}, "has no environment"),
        ({"schema_version": 2, "environment": {}}, "format 2"),
        ({"schema_version": "1", "environment": {}}, "whole number"),
        ({"schema_version": 1, "environment": {"gpus": {}}}, "environment.gpus must be a list"),
        ({"schema_version": 1, "environment": {"python": {"version": 3.10}}}, "python.version must be text"),
        ({"schema_version": 1, "environment": {"distributions": [{}]}}, "distributions.0.name is missing"),
    ],
)
def test_a_wrong_snapshot_names_its_fault(stored, message):
    with pytest.raises(InputError, match=message):
        read_environment(stored)


@dataclass(frozen=True)
class Pair:
    """Of a name and anything."""

    name: str
    size: int = 1
    more: dict = dataclasses.field(default_factory=dict)


def test_a_record_behaves_as_a_frozen_dataclass():
    pair = Pair("a", more={"b": 2})
    assert repr(pair) == "Pair(name='a', size=1, more={'b': 2})"
    assert dataclasses.replace(pair, size=3) == Pair("a", 3, {"b": 2}) != pair != ("a", 1, {"b": 2})
    assert Pair("a").more is not Pair("a").more
    assert len({Pair("a", 1, ()), Pair("a", 1, ())}) == 1
    assert pickle.loads(pickle.dumps(pair)) == copy.deepcopy(pair) == pair
    with pytest.raises(dataclasses.FrozenInstanceError):
        pair.size = 2


@pytest.mark.parametrize(
    ("positional", "named"), [((), {}), (("a",), {"colour": 1}), (("a",), {"name": "b"}), (("a", 1, {}, 4), {})]
)
def test_a_record_refuses_wrong_arguments(positional, named):
    with pytest.raises(TypeError, match="Pair has the fields"):
        Pair(*positional, **named)
