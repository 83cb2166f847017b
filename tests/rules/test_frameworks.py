"""TensorFlow, JAX, ONNX Runtime and CTranslate2, alone and beside torch."""

import re

import pytest

from envaudit.audit import audit
from envaudit.knowledge import load_knowledge
from envaudit.knowledge.frameworks import find_build
from envaudit.knowledge.matrices import Matrices
from envaudit.model.workload import Workload
from tests.support import server

DRIVER, CUDA, CUDNN = "driver/too-old-for-framework", "libraries/framework-cuda", "cudnn/framework-mismatch"


def report(torch, packages, uses=(), **facts):
    env = server(torch or {}, packages=packages, **facts)
    return audit(env, load_knowledge(), Workload(uses=dict.fromkeys(uses, ())))


def findings(*arguments, **facts):
    return [each for each in report(*arguments, **facts).findings if each.rule in (DRIVER, CUDA, CUDNN)]


@pytest.mark.parametrize(
    ("package", "version", "cuda", "cudnn"),
    [
        ("tensorflow", "2.11.1", (11, 2), (8, 1)),
        ("tensorflow", "2.17.1", (12, 3), (8, 9)),
        ("tensorflow", "2.18.0rc1", (12, 5), (9, 3)),
        ("onnxruntime-gpu", "1.18.1", (11,), (8,)),
        ("onnxruntime-gpu", "1.19", (12,), (9,)),
        ("onnxruntime-gpu", "1.27.0", (13,), (9,)),
        ("ctranslate2", "4.6.2", (12,), (9,)),
        ("ctranslate2", "4.6.3", (12,), ()),
        ("jax-cuda12-plugin", "0.6.0", (12, 1), (9, 8)),
        ("jaxlib", "0.4.20+cuda11.cudnn86", (11,), (8, 6)),
    ],
)
def test_what_a_release_needs(package, version, cuda, cudnn):
    build = find_build(Matrices().frameworks, package, version)
    assert (build.cuda, build.cudnn) == (cuda, cudnn)


def test_every_row_has_a_source_and_none_hides_another():
    for row in Matrices().frameworks:
        assert row.source.startswith("https://")
        assert find_build(Matrices().frameworks, row.package, re.findall(r"[>=]=([\d.]+)", row.versions)[-1]) == row


@pytest.mark.parametrize(
    ("torch", "packages", "rule", "text"),
    [
        ("2.5.1+cu124", {"ctranslate2": "4.4.0"}, CUDNN, "libcudnn_ops_infer.so.8: cannot open shared object file"),
        ("2.3.1+cu121", {"ctranslate2": "4.5.0"}, CUDNN, "Unable to load any of {libcudnn_cnn.so.9.1.0, libcudnn_c"),
        ("2.11.0+cu130", {"ctranslate2": "4.7.1"}, CUDA, "Library libcublas.so.12 is not found or cannot be loaded"),
        ("2.3.1+cu121", {"ctranslate2": "3.24.0"}, CUDA, "Library libcublas.so.11 is not found or cannot be loaded"),
        ("2.3.1+cu121", {"onnxruntime-gpu": "1.19.2"}, CUDNN, "Failed to create CUDAExecutionProvider. Require cuDNN"),
        ("2.3.1+cu121", {"onnxruntime-gpu": "1.17.1"}, CUDA, "Failed to load library libonnxruntime_providers_cuda.so"),
        ("2.8.0+cu128", {"onnxruntime-gpu": "1.27.0"}, CUDA, "Failed to create CUDAExecutionProvider."),
        ("2.8.0+cu128", {"onnxruntime-gpu": "1.27.0"}, CUDA, "ImportError: libcudart.so.13: cannot open shared object"),
        ("2.5.1+cu124", {"tensorflow": "2.18.0"}, CUDNN, "Loaded runtime CuDNN library: 9.1.0 but source was compiled"),
        ("2.0.1+cu117", {"tensorflow": "2.12.0"}, CUDNN, "Loaded runtime CuDNN library: 8.5.0 but source was compiled"),
        ("2.3.1+cu121", {"jax-cuda12-plugin": "0.4.30"}, CUDNN, "CUDA backend failed to initialize: Unable to use"),
        (
            None,
            {"tensorflow": "2.15.0", "nvidia-cuda-runtime-cu11": "11.8.89"},
            CUDA,
            "Cannot dlopen some GPU libraries",
        ),
        (None, {"tensorflow": "2.3.0", "cudatoolkit": "10.2.89"}, CUDA, "Cannot dlopen some GPU libraries"),
    ],
)
def test_a_mismatch_warns_once_and_predicts_the_text(torch, packages, rule, text):
    (finding,) = findings(torch, packages)
    assert (finding.rule, finding.severity) == (rule, "warning")
    assert any(re.search(each.regex, text, re.I) for each in finding.predicts)


@pytest.mark.parametrize(
    ("torch", "packages", "facts"),
    [
        ("2.5.1+cu124", {"ctranslate2": "4.5.0", "onnxruntime-gpu": "1.20.1", "jax-cuda12-plugin": "0.4.38"}, {}),
        ("2.3.1+cu121", {"ctranslate2": "4.6.3", "tensorflow": "2.16.2"}, {}),
        ("2.8.0+cu128", {"tensorflow": "2.20.0", "jaxlib": "0.6.2"}, {}),
        ("2.11.0+cu130", {"ctranslate2": "4.7.1", "nvidia-cublas-cu12": "12.8.4.1"}, {}),
        ("2.11.0+cu130", {"ctranslate2": "4.7.1"}, {"toolkit": {"version": "12.4"}}),
        ("2.5.1+cu124", {"tensorflow": "2.18.0"}, {"host": {"os": "windows"}}),
        ("2.5.1+cu124", {"tensorflow": "2.18.0"}, {"host": {"os": "linux", "machine": "aarch64"}}),
        (
            "2.5.1+cu124",
            {"ctranslate2": "4.4.0"},
            {"distributions": [{"name": "ctranslate2", "version": "4.4.0", "installer": "conda"}]},
        ),
    ],
)
def test_what_fits_is_left_alone(torch, packages, facts):
    assert findings(torch, packages, **facts) == []


def test_the_driver_is_judged_for_the_framework_even_where_it_suits_torch():
    packages = {"jax-cuda13-plugin": "0.8.0", "nvidia-cuda-runtime": "13.0.96", "nvidia-cudnn-cu13": "9.13.0.50"}
    assert [each.rule for each in findings("2.8.0+cu128", packages, driver="570.124.06")] == [DRIVER]
    assert findings("2.8.0+cu128", packages, driver="580.95.05") == []


def test_tensorflow_that_merely_stays_on_the_cpu_beside_torch_is_a_note_until_it_is_used():
    assert [each.severity for each in findings("2.6.0+cu124", {"tensorflow": "2.15.0"})] == ["note"]
    assert [each.severity for each in findings("2.6.0+cu124", {"tensorflow": "2.15.0"}, ["tensorflow"])] == ["warning"]


def test_no_cuda_libraries_at_all():
    bare = {"packages_complete": True, "absent": ["torch", "toolkit.version"]}
    assert [each.severity for each in findings(None, {"onnxruntime-gpu": "1.20.1"}, **bare)] == ["warning"]
    assert [each.severity for each in findings(None, {"ctranslate2": "4.7.1"}, **bare)] == ["note"]


@pytest.mark.parametrize(
    ("packages", "rules"), [({"onnxruntime-gpu": "1.20.1"}, {CUDA, CUDNN}), ({"onnxruntime-gpu": "7.0.0"}, {DRIVER})]
)
def test_unknown_libraries_and_releases_are_undecided(packages, rules):
    assert findings(None, packages) == []
    assert {each.rule for each in report(None, packages).undecided} & {DRIVER, CUDA, CUDNN} == rules


@pytest.mark.parametrize(
    ("torch", "packages", "requirements"),
    [
        ("2.5.1+cu124", {"ctranslate2": "4.4.0"}, ["ctranslate2>=4.6.3,<4.10"]),
        ("2.3.1+cu121", {"ctranslate2": "4.5.0"}, ["ctranslate2>=4.6.3,<4.10"]),
        ("2.8.0+cu128", {"onnxruntime-gpu": "1.27.0"}, ["onnxruntime-gpu>=1.19,<1.27"]),
        ("2.3.1+cu121", {"onnxruntime-gpu": "1.19.2"}, []),
    ],
)
def test_the_repair_is_the_newest_release_that_fits(torch, packages, requirements):
    (finding,) = findings(torch, packages)
    assert [repair.subject for repair in finding.repairs] == requirements


def test_a_cudnn_that_is_linked_into_torch_is_not_held_against_another_framework():
    packages = {"tensorflow-gpu": "2.5.0"}
    assert findings("1.8.1+cu111", packages) == []
    assert CUDNN in [each.rule for each in report("1.8.1+cu111", packages).undecided]
    assert [each.rule for each in findings("1.8.1+cu111", {**packages, "cudnn": "8.0.5"})] == [CUDNN]
    on_windows = findings("1.8.1+cu111", packages, host={"os": "windows"}, cudnn={"version": "8.0.5"})
    assert [each.rule for each in on_windows] == [CUDNN]
