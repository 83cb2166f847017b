"""collect_env and the log headers."""

import pytest

from envaudit.model.snapshot import Gpu, Host, Torch
from envaudit.text import read_inputs, read_text
from tests.support import SHARED, needs_shared
from tests.text.samples import copies, read, sample, text_of


def dump(version, cuda="12.1", rest=""):
    return read(f"PyTorch version: {version}\nIs debug build: False\nCUDA used to build PyTorch: {cuda}\n{rest}")


def test_collect_env():
    environment = sample("collect-env.txt")
    assert environment.host == Host(
        os="wsl",
        machine="x86_64",
        distribution="Ubuntu 22.04.5 LTS",
        kernel="5.15.167.4-microsoft-standard-WSL2",
        glibc="2.35",
    )
    assert environment.torch == Torch("2.5.1+cu124", "12.4", "pip", accelerator="cuda", cuda_available=True)
    assert environment.gpus == (Gpu("NVIDIA A100-SXM4-40GB"), Gpu("NVIDIA GeForce RTX 4090"))
    assert (environment.driver.version, environment.python.version) == ("560.94", "3.11.10")
    assert (environment.toolkit.version, environment.toolkit.gcc) == ("12.1.105", "11.4.0")
    assert environment.packages["nvidia-cudnn-cu12"] == "9.1.0.70"
    assert environment.cudnn.version is None, "it lists the system's files, not what torch loads"
    assert not environment.packages_complete


def test_a_pip_list_with_another_torch_is_another_environment():
    environment = sample("collect-env-2019.txt")
    assert environment.packages == {"blas": "1.0", "torch": "1.2.0", "torchvision": "0.4.0"}
    assert (environment.torch.cuda, environment.torch.installer, environment.toolkit.gcc) == ("10.0", "conda", "4.8.5")
    assert copies(environment, "torchvision") == [("0.4.0", "conda", "10.0", False)]


def test_pip_over_conda():
    rows = "[conda] pytorch 1.13.1 py3.9_cpu_0 pytorch\n[conda] torch 2.1.0 pypi_0 pypi"
    assert copies(dump("2.1.0+cu121", rest=rows), "torch") == [
        ("2.1.0", "pip", None, False),
        ("1.13.1", "conda", "cpu", True),
    ]


def test_conda_and_pip_listing_one_install():
    environment = dump("2.1.0", rest="[pip3] torch==2.1.0\n[conda] pytorch 2.1.0 py3.9_cuda12.1_cudnn8.9.2_0 pytorch")
    assert copies(environment, "torch") == [("2.1.0", "conda", "12.1", False)]


@pytest.mark.parametrize(
    ("version", "cuda", "rest", "accelerator", "installer"),
    [
        ("2.4.0+cpu", "None", "", "cpu", "pip"),
        ("1.9.0", "Could not collect", "", "cpu", None),
        ("2.4.0", "None", "OS: macOS 14.1 (arm64)", "mps", None),
        ("2.6.0+xpu", "None", "", "xpu", "pip"),
        ("2.3.0a0+git1234567", "N/A", "ROCM used to build PyTorch: 6.1.40091", "rocm", "source"),
        ("2.3.0a0+40ec155e58.nv24.03", "12.4", "", "cuda", "ngc"),
        ("2.1.0a0+b5021ba", "12.1", "", "cuda", "ngc"),
    ],
)
def test_builds(version, cuda, rest, accelerator, installer):
    torch = dump(version, cuda, rest).torch
    assert (torch.version, torch.accelerator, torch.installer) == (version, accelerator, installer)


def test_torch_that_was_not_imported():
    assert dump("N/A", "N/A", "[pip3] No relevant packages").absent == ("torch",)
    assert "torch" in dump("N/A", "N/A", "[pip3] Could not collect").unknown
    broken = dump("N/A", "N/A", "[pip3] torch==2.2.0")
    assert (broken.torch.version, broken.absent) == ("2.2.0", ())


def test_no_answer_from_nvidia_smi_is_not_no_gpu():
    environment = dump("2.4.0+cu121", rest="GPU models and configuration: No CUDA\nNvidia driver version: No CUDA")
    assert environment.gpus is None
    assert environment.unknown.keys() == {"driver", "gpus"}


def test_an_old_python_misreports_glibc():
    assert dump("1.9.0", rest="Libc version: glibc-2.10\nPython version: 3.7.10 (default)").host.glibc is None


def test_two_dumps_are_never_mixed():
    template = "- OS: Windows\n- Python version: 3.6\n"
    environment = read_text(template + text_of("collect-env-2019.txt") + text_of("collect-env.txt") + template, "x")
    assert (environment.torch.version, environment.python.version) == ("2.5.1+cu124", "3.11.10")
    assert "blas" not in environment.packages


def test_vllm():
    environment = sample("vllm.txt")
    assert (environment.host.machine, environment.host.glibc, environment.toolkit.gcc) == ("aarch64", "2.39", "13.3.0")
    assert environment.gpus == (Gpu("NVIDIA GH200 480GB"),)
    assert environment.packages == {"numpy": "2.2.6", "torch": "2.8.0+cu129", "vllm": "0.11.0"}


def test_sglang():
    environment = sample("sglang.txt")
    assert environment.gpus == (Gpu("NVIDIA H100 PCIe", "9.0"), Gpu("NVIDIA L4", "8.9"), Gpu("NVIDIA H100 PCIe", "9.0"))
    assert (environment.driver.version, environment.toolkit.version) == ("550.127.05", "12.4.131")
    assert environment.packages == {"sglang": "0.4.1", "triton": "3.1.0", "pillow": "11.0.0", "torch": "2.5.1+cu124"}


def test_amd_gpus_are_not_judged_as_nvidias():
    environment = read("Python: 3.12.8 (main)\nROCM available: True\nGPU 0: AMD Instinct\nPyTorch: 2.6.0a0+git8d4926e")
    assert (environment.gpus, environment.torch.accelerator) == (None, "rocm")


def test_detectron2():
    environment = sample("detectron2.txt")
    assert environment.gpus == (Gpu("NVIDIA RTX A5000", "8.6"),) * 2
    assert (environment.torch.cuda, environment.torch.architectures) == ("10.2", ("sm_37", "sm_70", "compute_37"))
    assert copies(environment, "detectron2") == [("0.6", None, "11.1", False)], "its CUDA compiler is not this host's"
    assert environment.absent == ("toolkit.version",)
    assert environment.packages.keys() == {"numpy", "detectron2", "pillow", "torchvision", "torch"}


def test_mmengine():
    environment = sample("mmengine.txt")
    assert (environment.cudnn.version, environment.torch.cudnn) == ("9.10.2", "9.8.0")
    assert environment.torch.architectures == ("sm_80", "sm_90a", "sm_120")
    assert (environment.toolkit.version, environment.toolkit.gcc) == ("12.8.93", "12.2.0")
    assert environment.packages["torchvision"] == "0.23.0+cu128"


def test_a_cut_list_of_architectures_is_not_used():
    text = text_of("mmengine.txt").replace("code=sm_90a;-gencode;arch=compute_120,code=sm_120", "code=sm_90a;-genc")
    assert read_text(text, "log").torch.architectures is None


def test_mmengines_dict_as_python_prints_it():
    environment = read(
        "OrderedDict([('sys.platform', 'linux'), ('Python', '3.8.16 (default, Mar 2 2023) [GCC 11.2.0]'), "
        "('CUDA available', True), ('GPU 0,1', 'Tesla T4'), ('PyTorch', '1.13.1'), "
        "('PyTorch compiling details', 'PyTorch built with:\\n  - CUDA Runtime 11.6\\n'), ('TorchVision', '0.14.1')])"
    )
    assert (environment.torch.version, environment.torch.cuda, environment.packages["torchvision"]) == (
        "1.13.1",
        "11.6",
        "0.14.1",
    )
    assert environment.gpus == (Gpu("Tesla T4"),) * 2


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("Running PyTorch 2.8.0+cu128", "2.8.0+cu128"),
        ("- PyTorch version (GPU?): 2.1.0+cu121 (True)", "2.1.0+cu121"),
        ("PyTorch Version 2.1.0a0+b5021ba", "2.1.0a0+b5021ba"),
    ],
)
def test_a_stated_version(line, version):
    assert read(f"starting\n{line}\nstep 1").torch.version == version


@needs_shared
def test_a_web_page_with_a_flattened_dump():
    environment = read_inputs([str(next((SHARED / "seeds").glob("004_*")))])
    assert (environment.torch.version, environment.driver.version) == ("2.10.0+cu126", "560.35.03")
    assert environment.gpus == (Gpu("NVIDIA GeForce RTX 3090"),) * 2
    assert environment.packages["pytorch-triton"] == "3.2.0+git4b3bb1f8"


def test_vllm_without_its_first_heading():
    assert read_text(text_of("vllm.txt").partition("System Info")[2], "vllm.txt").host == sample("vllm.txt").host
