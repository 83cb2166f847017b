from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.rule import Needs, Outcomes, pytorch_issue, rule
from envaudit.rules.triton.common import compiles_for_gpu, installed_tritons, triton_hit

NO_C_COMPILER = Prediction.literal(
    "RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "Failed to find C compiler"
)
NO_HEADERS = Prediction.literal("fatal error: Python.h: No such file or directory", "Python.h: No such file")


@rule(
    "triton/no-compiler",
    "triton cannot build its launcher",
    needs=["live", "toolkit.c_compiler", "python.headers"],
    remedy="Install gcc and Python's headers (on Debian and Ubuntu: build-essential and python3-dev).",
    symptoms=[
        NO_C_COMPILER,
        NO_HEADERS,
        Prediction.literal("InvalidCxxCompiler: No working C++ compiler found", "No working C++ compiler found"),
        Prediction("AssertionError: libcuda.so cannot found!", r"libcuda\.so cannot found|cannot find -lcuda\b"),
    ],
    sources=["https://github.com/triton-lang/triton/blob/main/python/triton/runtime/build.py", pytorch_issue(129351)],
)
def no_compiler(case: Case) -> Outcomes:
    """Kernels start through a launcher that triton compiles here, with gcc or clang, Python.h and libcuda."""
    if case.is_absent("toolkit.cxx_compiler"):
        yield Needs("a C++ compiler, if the job compiles for the CPU", listed=False)
    if case.env.host.os == "windows":
        yield Needs("the compiler that triton uses on Windows", listed=False)
    elif compiles_for_gpu(case):
        lacking = {}
        if case.is_absent("toolkit.c_compiler"):
            lacking["there is no gcc or clang on PATH, and CC names none"] = NO_C_COMPILER
        if case.env.python.headers is False:
            lacking["Python.h is not installed"] = NO_HEADERS
        if lacking and installed_tritons(case):
            hit = triton_hit("torch.compile lacks a C compiler or headers", list(lacking), list(lacking.values()))
            yield hit._replace(package=None).by_hand(no_compiler.remedy)
        elif lacking and not case.lacks_package("triton"):
            yield Needs("the version of triton", listed=False)
