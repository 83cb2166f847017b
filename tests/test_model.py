from types import MappingProxyType

import pytest

from envaudit.model.architectures import Coverage, coverage, describe
from envaudit.model.documents import read_environment, snapshot_document
from envaudit.model.errors import InputError
from envaudit.model.snapshot import Environment, Gpu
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


def test_null_stands_for_a_missing_key_in_every_object():
    assert environment(packages={"numpy": None}, absent=None, packages_complete=None) == environment()


def test_a_whole_number_is_taken_as_text():
    assert environment(driver={"version": 535}).driver.version == "535"


def test_json_values_hold_only_dicts_and_lists():
    env = Environment(gpus=(Gpu("T4"),), packages=MappingProxyType({"numpy": "2.0.0"}))
    stored = snapshot_document(env)["environment"]
    assert (stored["gpus"], type(stored["packages"])) == ([{"name": "T4"}], dict)


def test_package_names_are_normalised():
    assert environment(packages={"Flash_Attn": "2.8.3"}).packages == {"flash-attn": "2.8.3"}


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ([], "not an envaudit snapshot"),
        ({"schema_version": 1}, "has no environment"),
        ({"schema_version": 2, "environment": {}}, "format 2"),
        ({"schema_version": "1", "environment": {}}, "whole number"),
    ],
)
def test_a_wrong_snapshot_names_its_fault(stored, message):
    with pytest.raises(InputError, match=message):
        read_environment(stored)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"gpus": {}}, "gpus must be a list, not {}"),
        ({"gpus": [{}, None]}, "gpus.1 must be an object, not None"),
        ({"absent": "torch"}, "absent must be a list, not 'torch'"),
        ({"host": "name"}, "host must be an object, not 'name'"),
        ({"packages": [["numpy", "2.0.0"]]}, "packages must be an object, not [['numpy', '2.0.0']]"),
        ({"packages": {"numpy": 1.20}}, "packages.numpy must be text, not 1.2"),
        ({"python": {"version": True}}, "python.version must be text, not True"),
        ({"packages_complete": "false"}, "packages_complete must be true or false, not 'false'"),
        ({"host": {"cpus": True}}, "host.cpus must be a whole number, not True"),
        ({"host": {"cpus": "8"}}, "host.cpus must be a whole number, not '8'"),
        ({"host": {"cpus": 2**64}}, f"host.cpus must be a number of at most 64 bits, not {2**64}"),
        ({"distributions": [{"name": None}]}, "distributions.0.name is missing"),
        (
            {"probe": [{"name": "import", "outcome": "ok"}]},
            "probe.0.outcome must be one of passed, failed, crashed, hung, skipped, not 'ok'",
        ),
    ],
)
def test_a_wrong_value_is_refused_by_its_path(facts, message):
    with pytest.raises(InputError) as refusal:
        environment(**facts)
    assert str(refusal.value) == f"environment.{message}"
