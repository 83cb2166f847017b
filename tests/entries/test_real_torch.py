"""The entries that need no GPU, against what real torch releases do on both sides of the range."""

import json
import re
import subprocess

import pytest

from envaudit import api
from envaudit.knowledge.entries import load_entries, match, symptoms_in
from tests import installs

pytestmark = pytest.mark.real

TRIGGERS = {
    "cuda/cudnn-bn-epsilon-nan": "torch.nn.BatchNorm1d(2, eps=0.0)(torch.rand(4, 2))",
    "cuda/cudnn-batch-norm-bad-param": "torch.nn.BatchNorm1d(2, eps=-1e-5).eval()(torch.rand(4, 2))",
    "torch/amp-grad-scaler-missing": "torch.amp.GradScaler",
    "torch/load-weights-only": "torch.save(argparse.Namespace(), 'old.pt'); torch.load('old.pt')",
    "torch/old-linear-algebra-removed": "torch.symeig(torch.eye(2))",
    "torch/onnx-export-needs-onnxscript": "torch.onnx.export(torch.nn.Linear(1, 1), (torch.ones(1),), 'model.onnx')",
    "torch/scheduler-verbose": "optim.lr_scheduler.StepLR(optim.SGD([torch.ones(1)], lr=1), 1, verbose=True)",
    "torch/six-removed": "import torch._six",
}
RUN_EACH = """
import argparse, json, sys, torch
from torch import optim
errors = {}
for id, code in json.loads(sys.argv[1]).items():
    try:
        exec(code)
    except Exception as error:
        errors[id] = f"{type(error).__name__}: {error}"
print(json.dumps(errors))
"""


@pytest.mark.parametrize("release", ["2.2", "2.7", "2.14"])
def test_an_entry_predicts_its_error_exactly_where_torch_raises_it(release, tmp_path):
    python = installs.install(release) / "bin/python"
    command = [python, "-B", "-c", RUN_EACH, json.dumps(TRIGGERS)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    errors, env = json.loads(done.stdout.splitlines()[-1]), api.collect(python=python)
    entries = [entry for entry in load_entries([], "en")[0] if entry.id in TRIGGERS]
    raised = {
        entry.id
        for entry in entries
        if any(re.search(symptom.regex, errors.get(entry.id, ""), re.I) for symptom in entry.symptoms)
    }
    assert raised == {entry.id for entry in entries if match(entry, env).applies and symptoms_in(entry, env)}
    assert len(raised) >= 3
