from envaudit.model.findings import Prediction, Repair
from envaudit.rules.case import Case
from envaudit.rules.common.triton import compiles_for_gpu, installed_tritons, triton_hit
from envaudit.rules.rule import Outcomes, pytorch_issue, rule

NO_C_COMPILER = Prediction.literal(
    "RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "Failed to find C compiler"
)
NO_HEADERS = Prediction.literal("fatal error: Python.h: No such file or directory", "Python.h: No such file")


@rule(
    "triton/no-compiler",
    "triton cannot build its launcher",
    needs=["live"],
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
    if not compiles_for_gpu(case) or not installed_tritons(case) or case.env.host.os == "windows":
        return
    lacking = {
        "there is no gcc or clang on PATH, and CC names none": NO_C_COMPILER
        if case.is_absent("toolkit.c_compiler")
        else None,
        "Python.h is not installed": NO_HEADERS if case.env.python.headers is False else None,
    }
    if found := {fact: text for fact, text in lacking.items() if text}:
        hit = triton_hit("torch.compile lacks a C compiler or headers", list(found), list(found.values()))
        yield hit._replace(package=None, repairs=[Repair("manual", no_compiler.remedy)])
