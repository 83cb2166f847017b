"""`explain` quotes the whole message, and takes the error that ended the job."""

import pytest

from envaudit.report.explanation import render
from tests.test_explain import NO_KERNEL, TRACEBACK, TRAINING, explained, rules

NUMPY = """ImportError: 

IMPORTANT: PLEASE READ THIS FOR ADVICE ON HOW TO SOLVE THIS ISSUE!

Importing the numpy C-extensions failed. This error can happen for
many reasons, often due to issues with your setup or how NumPy was
installed.

We have compiled some common reasons and troubleshooting tips at:

    https://numpy.org/devdocs/user/troubleshooting-importerror.html

Please note and check the following:

  * The Python version is: Python3.11 from "/srv/.venv/bin/python"
  * The NumPy version is: "1.26.4"

and make sure that they are the versions you expect.
Please carefully study the documentation linked above for further help.

Original error was: /lib/libm.so.6: version `GLIBC_2.29' not found
"""  # noqa: W291
TRANSFORMERS = "ImportError: \nLlamaTokenizer requires the SentencePiece library but it was not found.\n"
ADVICE = [
    "Search for `cudaErrorNoKernelImageForDevice' in the runtime's documentation.",
    "CUDA kernel errors might be asynchronously reported at some other API call.",
    "For debugging consider passing CUDA_LAUNCH_BLOCKING=1",
]
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
STEPS = "step 1 loss 0.5\nstep 2 loss 0.4\n"
FATAL = f"{TRACEBACK}KeyError: 'labels'\n"
WATCHDOG = "[rank1]:[E314 02:21:33.46 ProcessGroupNCCL.cpp:629] Watchdog caught collective operation timeout\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
PREFIXES = [
    "",
    "[rank3]: ",
    " 3: ",
    "2026-03-14T02:11:{:02}.120Z ",
    "(Worker pid=364) ERROR 04-18 15:45:{:02} [core.py:870] ",
    "[2026-03-14, 02:11:{:02} UTC] INFO - ",
]


def prefixed(prefix, text):
    return "".join(f"{prefix.format(number)}{line}\n" for number, line in enumerate(text.splitlines()))


def message(explanation):
    return " ".join([explanation.error.text, *explanation.error.rest])


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_message_that_begins_with_a_blank_line(prefix):
    explanation = explained([prefixed(prefix, TRACEBACK + NUMPY) + "srun: error: task 0: Exited with exit code 1\n"])
    assert "ImportError: IMPORTANT: PLEASE" in explanation.error.text
    assert "Importing the numpy C-extensions failed" in explanation.error.text
    assert explanation.error.rest[-1].startswith("Original error was")
    assert rules(explanation)[0] == "host/glibc-too-old"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_message_ends_where_other_output_begins(ending):
    explanation = explained([f"{TRACEBACK}{TRANSFORMERS}\n2026-03-14 02:11:31 INFO done\n".replace("\n", ending)])
    assert message(explanation) == " ".join(TRANSFORMERS.split())


@pytest.mark.parametrize("before", [(1 << 18) - 110, (1 << 18) - 90, (1 << 18) - 50])
def test_a_message_across_two_blocks(before):
    assert "SentencePiece" in explained(["\n" * before + TRACEBACK + TRANSFORMERS]).error.text


def test_the_lines_of_other_ranks_are_left_out():
    lines = ["[rank0]: ImportError: ", "[rank1]: loading shards", "[rank0]: X requires Y", "[rank1]: ready"]
    assert message(explained(["\n".join(lines)])) == "[rank0]: ImportError: X requires Y"


def test_messages_that_differ_after_the_first_line_are_two():
    explanation = explained([f"{TRACEBACK}{TRANSFORMERS}{TRAINING}{TRACEBACK}{NUMPY}"])
    assert "numpy" in explanation.error.text


def test_cudas_advice_is_part_of_its_message():
    explanation = explained([prefixed("[rank2]: ", "\n".join([TRACEBACK + NO_KERNEL, *ADVICE]))])
    assert (explanation.error.rest, explanation.error.count, explanation.also) == (tuple(ADVICE), 1, ())
    assert all(ADVICE[-1] in render(explanation, format) for format in ("text", "json", "markdown"))


def test_no_secret_in_the_rest_of_a_message():
    text = f"{TRACEBACK}OSError: refused\nTried https://me:s3cret@host/x\n"
    (line,) = explained([text]).error.rest
    assert ("host" in line, "s3cret" in line) == (True, False)


@pytest.mark.parametrize("prefix", PREFIXES[1:])
def test_quoted_code_is_not_the_error(prefix):
    code = '    raise AssertionError("Torch not compiled with CUDA enabled")\n'
    explanation = explained(
        [prefixed(prefix, f"{TRACEBACK}{code}AssertionError: Torch not compiled with CUDA enabled")]
    )
    assert (explanation.error.line, explanation.also) == (5, ())


def name(number):
    return str(number).translate(str.maketrans("0123456789", "ghijklmnop"))


LOGS = {
    "recurring": (f"OSError: image is truncated\n{STEPS}" * 20 + NO_KERNEL, "no kernel"),
    "recurring to the end": (f"{STEPS}OSError: image is truncated\n" * 20 + FATAL, "labels"),
    "recurring with tracebacks": (f"{TRACEBACK}OSError: truncated\n{STEPS}" * 5 + FATAL, "labels"),
    "logged with tracebacks to the end": (f"{TRACEBACK}OSError: truncated\nstep 1\n" * 9 + FATAL, "labels"),
    "recurring up to an echo": (f"{STEPS}OSError: truncated\n" * 5 + WATCHDOG, "Watchdog"),
    "never alike": ("".join(f"OSError: {name(n)} is truncated\n" for n in range(200)) + FATAL, "labels"),
    "skipped before a crash": ("OSError: truncated, skipping\nSegmentation fault (core dumped)", "Segmentation"),
    "retried": (f"{TRACEBACK}ConnectionError: no hub\nRetrying in 2 s\n{FATAL}", "labels"),
    "a process dies once": (f"{FATAL}Loading the model\n{TRACEBACK}{NO_KERNEL}", "no kernel"),
    "each of several does": (f"{FATAL}Loading the model\n{TRACEBACK}OSError: gone\n{WATCHDOG}", "labels"),
    "known and outlived": (f"{TRACEBACK}ModuleNotFoundError: No module named 'triton'\n{STEPS}{FATAL}", "labels"),
    "known and only logged": (f"Could not load library libcudnn_cnn_infer.so.8\n{FATAL}", "labels"),
    "memory, outlived": (f"{TRACEBACK}{OOM}\n{STEPS}{TRACEBACK}{NO_KERNEL}", "no kernel"),
    "memory, at last fatal": (f"{OOM}, skipping\n{STEPS}" * 3 + f"{TRACEBACK}{OOM}\n{WATCHDOG}", "out of memory"),
    "in a thread": (f"Exception in thread Thread-2:\n{TRACEBACK}OSError: no dashboard\n{FATAL}", "labels"),
    "as a warning": (prefixed("W0314 02:11:07 ", f"{TRACEBACK}TypeError: no") + FATAL, "labels"),
    "before records": (f"{TRACEBACK}ImportError: no extras\n" + "INFO loading a shard\n" * 10 + FATAL, "labels"),
    "any class": (f"OSError: busy\n{TRACEBACK}torch._dynamo.exc.Unsupported: call_function\n", "Unsupported"),
    "any class, last": (f"OSError: busy\n{TRACEBACK}StopIteration", "StopIteration"),
    "only an echo is fatal": (f"OSError: truncated\n{STEPS}" * 5 + WATCHDOG, "Watchdog"),
    "killed": (f"{TRACEBACK}OSError: no hub\n{TRAINING}slurmstepd: error: Detected 1 oom_kill event", "oom_kill"),
    "others run on": (prefixed("[rank2]: ", FATAL) + STEPS * 5 + f"{TRACEBACK}RuntimeError: peer left", "labels"),
    "flushed late": (f"{FATAL}{STEPS * 5}{TRACEBACK}DistBackendError: NCCL error in: a.cpp:1\n{WATCHDOG}", "labels"),
    "a kernel's assertion": (
        f"a.cu:2: block: [0,0,0], thread: [3,0,0] Assertion `t < n` failed.\n{STEPS}{TRACEBACK}{NO_KERNEL}",
        "t < n",
    ),
    "replaced in a handler": (f"{FATAL}{HANDLING}{TRACEBACK}{TRANSFORMERS}", "SentencePiece"),
    "the cause of another": (f"{FATAL}{CAUSED}{TRACEBACK}RuntimeError: Failed to load\n", "labels"),
    "a failed clean-up": (f"{TRACEBACK}{OOM}\n{HANDLING}{FATAL}", "out of memory"),
}


@pytest.mark.parametrize(("log", "words"), LOGS.values(), ids=LOGS)
def test_the_error_that_ended_the_job(log, words):
    assert words in explained([log]).error.text


def test_an_outlived_error_gives_no_cause_to_an_unrelated_one():
    explanation = explained([LOGS["known and outlived"][0]])
    assert (explanation.causes, explanation.also[0].survived) == ((), True)


def test_a_logged_error_is_a_cause_of_the_failure_that_it_leads_to():
    text = f"Could not load library libcudnn_cnn_infer.so.8\n{TRACEBACK}RuntimeError: cuDNN could not start"
    assert "cudnn/sublibrary" in rules(explained([text]))


def test_a_log_without_a_fatal_error_says_so():
    assert "no fatal error" in explained([f"OSError: truncated\n{STEPS}"]).next_steps[0]
