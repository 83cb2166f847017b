"""A torch that the matrices do not know yet gets no false alarm, and no blind pass."""

import shutil
from dataclasses import replace

import pytest

from envaudit import api
from envaudit.knowledge import matrices as matrices_module
from envaudit.knowledge import table
from envaudit.knowledge.libraries import required_libraries, wheel_names
from envaudit.knowledge.matrices import Matrices
from envaudit.model.snapshot import Distribution
from envaudit.model.versions import dotted, numbers
from tests.installs import install
from tests.support import FIXTURES, REPOSITORY, alarms, found, server

BUNDLED = api.load_knowledge()
NEWEST = list(BUNDLED.matrices.torch_releases)[-3:]
LOCKS = sorted((FIXTURES / "locks").glob("torch-*.txt"))
"""What `uv pip compile` resolved for that torch, torchvision and numpy, on Linux with Python 3.12."""
HOST = {"gpus": ["H100"], "driver": "620"}
USES = ["compile", "numpy", "torchvision", "convolution", "distributed"]


@pytest.fixture
def before(tmp_path, monkeypatch):
    """The knowledge without a release, any later one, or the companions and tritons that came with them."""

    def knowledge(first):
        kept = [row for row in BUNDLED.matrices.torch_releases.values() if row.torch < first]
        is_new = {
            "torch_releases": lambda cells: numbers(cells[0]) >= first,
            "torch_builds": lambda cells: numbers(cells[0]) >= first,
            "companions": lambda cells: (*numbers(cells[2].lstrip("=>")), 0)[:3] >= first,
            "triton": lambda cells: numbers(cells[0]) > numbers(kept[-1].triton),
        }
        folder = shutil.copytree(REPOSITORY / "matrices", tmp_path / "matrices", ignore=lambda *_: ["entries"])
        for name, dropped in is_new.items():
            header, *lines = (folder / f"{name}.csv").read_text().splitlines(keepends=True)
            (folder / f"{name}.csv").write_text("".join([header, *(x for x in lines if not dropped(x.split(",")))]))
        for module in (table, matrices_module):
            monkeypatch.setattr(module, "data_folder", lambda: folder)
        matrices = Matrices()
        assert matrices.newest_torch == kept[-1].torch
        return BUNDLED._replace(matrices=matrices)

    return knowledge


def sound(version):
    """An install of PyPI's build, as its metadata describes it."""
    matrices = BUNDLED.matrices
    release = matrices.torch_releases[version]
    build = next(row for row in matrices.builds_of(version) if (row.index_name, row.machine) == ("pypi", "x86_64"))
    packages = {wheel_names(name, build.cuda[0])[-1]: f"{dotted(build.cuda)}.1" for name in release.libraries}
    for name, pin in (("cudnn", build.cudnn), ("nccl", release.nccl)):
        packages.pop(f"nvidia-{name}", None)
        packages[f"nvidia-{name}-cu{build.cuda[0]}"] = pin
    packages["triton"] = release.triton
    torch = Distribution("torch", dotted(version), "pip", requires=tuple(f"{k}=={v}" for k, v in packages.items()))
    packages |= {"torch": dotted(version), "numpy": "2.2.6" if release.numpy2 != "no" else "1.26.4"}
    return replace(server(dotted(version), packages=packages, packages_complete=True), distributions=(torch,))


def changed(env, **versions):
    packages = {**env.packages, **{name.replace("_", "-"): version for name, version in versions.items()}}
    return replace(env, packages={name: version for name, version in packages.items() if version})


def undecided(report):
    return {each.rule for each in report.undecided}


@pytest.mark.parametrize("version", [each for each in BUNDLED.matrices.torch_releases if each >= (2, 2)], ids=dotted)
def test_each_release_is_sound_with_what_it_requires_and_not_without_cudnn(version):
    listed = replace(sound(version), distributions=())
    assert alarms(api.check(listed, knowledge=BUNDLED)) == []
    cudnn = next(name for name in listed.packages if "cudnn" in name)
    assert alarms(api.check(changed(listed, **{cudnn: None}), knowledge=BUNDLED)) == ["warning libraries/missing"]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_newest_releases_get_no_alarm_from_matrices_that_lack_them(before, count):
    environments = [sound(version) for version in NEWEST[-count:]]
    knowledge = before(NEWEST[-count])
    for installed in environments:
        for env in (installed, replace(installed, distributions=())):
            uses = [each for each in USES if each != "torchvision"]  # which is not installed
            report = api.check(env, uses=uses, knowledge=knowledge, **HOST)
            assert (alarms(report), report.verdict) == ([], "unknown"), env.torch.version
            assert "gpu/no-kernels" in undecided(report)


@pytest.mark.parametrize("lock", LOCKS, ids=lambda path: path.stem)
def test_a_real_lock_passes(lock):
    report = api.check(api.collect(files=[lock]), uses=USES, knowledge=BUNDLED, **HOST)
    assert (alarms(report), report.verdict) == ([], "pass")


@pytest.mark.parametrize("first", LOCKS, ids=lambda path: path.stem)
def test_real_locks_get_no_alarm_from_matrices_that_lack_their_torch(before, first):
    knowledge = before(numbers(first.stem.removeprefix("torch-")))
    for lock in LOCKS[LOCKS.index(first) :]:
        report = api.check(api.collect(files=[lock]), uses=USES, knowledge=knowledge, **HOST)
        assert (alarms(report), report.verdict) == ([], "unknown"), lock.name


@pytest.mark.real
def test_a_real_install_is_judged_on_its_files_alone(before):
    env = api.collect(python=install("2.14"))
    knowledge = before(numbers(env.torch.version))
    report = api.check(env, knowledge=knowledge, **HOST)
    assert (alarms(report), report.verdict) == ([], "pass")
    assert "error gpu/no-kernels" in alarms(api.check(env, gpus=["V100"], driver="580", knowledge=knowledge))


def test_a_new_release_is_judged_on_its_own_metadata(before):
    env = sound((2, 16, 0))
    knowledge = before((2, 16, 0))

    def check(env, driver="620"):
        return api.check(env, driver=driver, knowledge=knowledge)

    assert alarms(check(env, driver="570")) == ["error driver/too-old"]
    assert alarms(check(changed(env, nvidia_cufft=None))) == ["warning libraries/missing"]
    assert alarms(check(changed(env, triton="3.2.0"))) == ["warning triton/other-torch"]
    assert "triton/other-torch" in undecided(check(replace(env, distributions=())))


@pytest.mark.parametrize(
    ("version", "wheel", "file"),
    [
        ((2, 14, 1), "nvidia-curand", "libcurand.so"),
        ((2, 16, 0), "nvidia-cublas", "libcublas.so"),
        ((2, 7, 1), "nvidia-cusparselt-cu12", "libcusparseLt.so"),
        ((2, 9, 1), "nvidia-nvshmem-cu12", "libnvshmem_host.so"),
    ],
)
def test_a_wheel_is_missed_where_that_release_requires_it(version, wheel, file):
    env = changed(replace(sound(version), distributions=()), **{wheel: None})
    assert file in found(api.check(env, knowledge=BUNDLED), "libraries/missing").predicts[0].text


def test_another_build_is_not_held_to_the_libraries_that_only_some_builds_have():
    env = changed(replace(sound((2, 7, 1)), distributions=()), nvidia_cufile_cu12=None, torch="2.7.1+cu118")
    packages = {name.replace("cu12", "cu11"): version for name, version in env.packages.items()}
    assert alarms(api.check(server("2.7.1+cu118", packages=packages, packages_complete=True), knowledge=BUNDLED)) == []


def test_libraries_are_read_from_wheels_and_from_the_toolkits_extras():
    requirements = [
        'cuda-toolkit[cudart, cufft]==13.2.2; platform_system == "Linux"',
        "nvidia-cublas==13.4.3.11",
        "nvidia-cuda-cupti-cu12 (==12.1.105)",
        "cuda-bindings<14",
    ]
    assert required_libraries(requirements) == ("cublas", "cudart", "cufft", "cupti")


@pytest.mark.parametrize(
    ("requires", "expected"), [("torch (==2.99.0)", ["error companion/other-torch"]), ("torch>=2.6", [])]
)
def test_a_new_companion_is_judged_on_its_own_metadata_or_left_undecided(requires, expected):
    env = server(packages={"torchvision": "0.99.0+cu124"})
    assert "companion/other-torch" in undecided(api.check(env, knowledge=BUNDLED))
    stated = Distribution("torchvision", "0.99.0+cu124", "pip", requires=(requires,))
    report = api.check(replace(env, distributions=(stated,)), knowledge=BUNDLED)
    assert (alarms(report), "companion/other-torch" in undecided(report)) == (expected, False)


def test_a_release_with_only_pypis_row_may_have_other_builds(tmp_path):
    (tmp_path / "torch_releases.csv").write_text(
        "torch,python_min,python_max,glibc,triton,nccl,numpy2,source\n2.99.0,3.11,3.15,2.28,,,yes,ours\n"
    )
    (tmp_path / "torch_builds.csv").write_text(
        "torch,os,machine,cuda,index,architectures,cudnn,confidence,source\n2.99.0,linux,x86_64,13.2,pypi,sm_80,,read,x\n"
    )
    report = api.check(server(), with_=["torch==2.99.0+cu130"], knowledge=api.load_knowledge(matrices=[tmp_path]))
    assert (alarms(report), report.verdict) == ([], "unknown")
    assert "torch/no-such-build" in undecided(report)
