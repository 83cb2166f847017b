import json
import re
from dataclasses import dataclass, replace

import pytest

from envaudit.model.codec import encode
from envaudit.model.explanation import LogLine
from envaudit.model.findings import Finding, Prediction, Repair
from envaudit.model.location import Location
from envaudit.model.plan import Plan
from envaudit.model.report import Report, TargetVerdict
from envaudit.report import FORMATS, render
from envaudit.report.redact import redact
from tests.support import environment, run, run_json, server

UUID = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"
OTHER_UUID = "GPU-89aa0000-1111-2222-3333-444455556666"
PRIVATE = ("kestrel", "quarry", "marisol", "8932f937", "20bd9faed9f6", "1324021045678", "10.4.0.7")
NODE = server(
    "1.4.0",
    [{"name": "NVIDIA GeForce RTX 3090", "uuid": UUID}, {"name": "Tesla T4", "uuid": OTHER_UUID}],
    host={
        "name": "kestrel-17.quarry.example",
        "os": "linux",
        "machine": "x86_64",
        "variables": {
            "CUDA_VISIBLE_DEVICES": "GPU-8932f937",
            "LD_LIBRARY_PATH": "/scratch/marisol/lib:/home/marisol/lib",
            "NCCL_COMM_ID": "10.4.0.7:4000",
        },
    },
    python={"version": "3.8.10", "executable": "/home/marisol/env/bin/python", "prefix": "/home/marisol/env"},
    image={"reference": "registry.quarry.example:5000/marisol/train:1"},
    origins={"gpus": "nvidia-smi in /home/marisol/KESTREL-17.txt"},
    unknown={"driver.cuda": "Serial Number : 1324021045678"},
)


@pytest.fixture(autouse=True)
def plain_account(monkeypatch):
    monkeypatch.setenv("HOME", "/")
    for name in ("ENVAUDIT_REDACT_KEY", "USER", "USERNAME", "LOGNAME", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)


def leaks(text):
    return [word for word in PRIVATE if word in text.lower()]


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_private_is_left_in_any_format(format):
    finding = Finding(
        "gpu/lost",
        "error",
        f"{UUID} on kestrel-17 is lost",
        ("ask marisol",),
        (Prediction.literal("OSError: /home/marisol/env/a.so on kestrel-17"),),
        repairs=(Repair("drop-path", "LD_LIBRARY_PATH", "/scratch/marisol/lib"),),
        locations=(Location("/home/marisol/train.py", 1),),
        targets=("quarry-02",),
    )
    fix = Plan(("/home/marisol/env/bin/python -m pip install torch",))
    report = Report(NODE, "fail", (finding,), targets=(TargetVerdict("quarry-02", "fail"),), fix=fix)
    assert leaks(render(report, format))
    redacted = redact(report)
    assert not leaks(render(redacted, format))
    assert redacted.fix.commands == ("/home/USER/env/bin/python -m pip install torch",)
    assert redacted.findings[0].targets == (redacted.targets[0].name,)
    assert re.search(redacted.findings[0].predicts[0].regex, redacted.findings[0].predicts[0].text)


@pytest.mark.parametrize(
    ("path", "redacted"),
    [
        ("/home/ana.k/env:/home/bo/env", "/home/USER/env:/home/USER2/env"),
        ("/root/.local", "/home/USER/.local"),
        ("/Users/ana", "/Users/USER"),
        ("/gpfs/home2/ana/x /tmp/torchinductor_ana", "/gpfs/home2/USER/x /tmp/torchinductor_USER"),
        ("/nfs/home/users/ana/x", "/nfs/home/users/USER/x"),
        (r"C:\Users\Ana de Souza\env", r"C:\Users\USER\env"),
        ("/mnt/c/Users/小明/env", "/mnt/c/Users/USER/env"),
        ("/home/ana is used by lib/x", "/home/USER is used by lib/x"),
        ("/home/will/x will fail", "/home/USER/x will fail"),
        ("/home/nvidia/site-packages/nvidia/cudnn", "/home/USER/site-packages/nvidia/cudnn"),
        ("/opt/rootfs/root /usr/lib", "/opt/rootfs/root /usr/lib"),
    ],
)
def test_home_folders(path, redacted):
    assert redact(environment(python={"prefix": path})).python.prefix == redacted


@pytest.mark.parametrize(
    "line",
    [
        "kestrel-17:412:530 [0] transport/net.cc:12 NCCL WARN connect to 10.4.0.7<4000> failed",
        "  host      : kestrel-17.quarry.example",
        "(base) marisol@kestrel:~/train$ python a.py",
    ],
)
def test_hosts_in_log_lines(line):
    redacted = redact(Finding("a/b", "note", line, ("cuFFT 10.3.0.75",)))
    assert not leaks(redacted.summary) and redacted.evidence == ("cuFFT 10.3.0.75",)


def test_the_running_user_s_home_goes_wherever_it_is(monkeypatch):
    monkeypatch.setenv("HOME", "/gpfs/u/lab4/marisol")
    assert redact(Location("/gpfs/u/lab4/marisol/a.py")) == Location("/home/USER/a.py")


@pytest.mark.parametrize("name", ["linux", "torch", "a100", "gpu", "pip", "580", "ray", "cuda", "12.4"])
def test_a_host_named_like_a_fact_changes_no_fact(name):
    node = server(packages={"ray": "2.9"}, python={"prefix": "/opt/cuda/ray/torch"}, origins={"torch": "version.py"})
    assert redact(replace(node, host=replace(node.host, name=name))) == node


@pytest.mark.parametrize("key", ["", "secret"])
@pytest.mark.parametrize(("chosen", "fits"), [(UUID, [0]), ("GPU-89a", [1]), ("GPU-89", [0, 1]), ("GPU-77", [])])
def test_the_start_of_a_uuid_picks_the_same_gpus(monkeypatch, key, chosen, fits):
    monkeypatch.setenv("ENVAUDIT_REDACT_KEY", key)
    redacted = redact(replace(NODE, host=replace(NODE.host, variables={"CUDA_VISIBLE_DEVICES": chosen})))
    start = redacted.variable("CUDA_VISIBLE_DEVICES")
    assert start != chosen
    assert [index for index, gpu in enumerate(redacted.gpus) if gpu.uuid.startswith(start)] == fits


def test_only_a_key_tells_nodes_apart_between_records(monkeypatch):
    def name(host, key):
        monkeypatch.setenv("ENVAUDIT_REDACT_KEY", key)
        return redact(environment(host={"name": host})).host.name

    assert name("a1", "") is None
    assert name("a1", "k") == name("a1", "k") == name(name("a1", "k"), "k")
    assert len({name("a1", "k"), name("a2", "k"), name("a1", "other")}) == 3


def test_any_record_is_covered():
    @dataclass(frozen=True)
    class Pair:
        sides: tuple
        hosts: tuple
        serial_number: str
        remark: str

    sides = (environment(host={"name": "kestrel-1"}), environment(host={"name": "kestrel-17"}))
    pair = redact(Pair(sides, ("kestrel-17",), "1324021045678", "kestrel-1, kestrel-17, quarry9"), hosts=["quarry9"])
    assert [side.host.name for side in pair.sides] == ["host-1", "host-2"]
    assert (pair.hosts, pair.serial_number, pair.remark) == (("host-2",), "SERIAL", "host-1, host-2, host-3")


def test_targets_named_for_their_hardware_keep_their_names():
    report = Report(server(), "pass", targets=(TargetVerdict("H100, driver 535", "pass", ("NVIDIA H100",), "535"),))
    assert redact(report) == report


def test_a_redacted_snapshot_is_judged_the_same(tmp_path):
    snapshot = json.dumps({"schema_version": 1, "environment": encode(NODE)})
    redacted = run("collect", "--from", "-", "--redact", input=snapshot).stdout
    assert not leaks(redacted)
    before, after = (run_json("check", "--from", "-", input=text) for text in (snapshot, redacted))
    assert before["verdict"] == after["verdict"] == "fail"
    for key in ("rule", "severity", "summary"):
        assert [each[key] for each in before["findings"]] == [each[key] for each in after["findings"]]
    assert before["undecided"] == after["undecided"]


def redacted_lines(*lines):
    return [each.text for each in redact(tuple(LogLine(line, 1, "error") for line in lines))]


@pytest.mark.parametrize(
    "line",
    [
        "srun: error: kestrel: task 0: Exited with exit code 1",
        "srun: error: kestrel[01-04,07],quarry-2: tasks 0-7: Killed",
        "srun: error: Node failure on kestrel17",
        "slurmstepd: error: *** STEP 812.0 ON kestrel CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
        "slurmstepd-kestrel: error: Detected 1 oom-kill event(s)",
        "SLURM_JOB_NODELIST=kestrel[1,3],quarry",
        "kestrel:123:456 [0] NCCL INFO Bootstrap : Using eth0:10.4.0.7<0>",
        "socketProgress: Connection closed by remote peer kestrel.quarry.example<41234>",
        "NCCL WARN socketStartConnect: Connect to fe80::20bd:9fae:1%eth0<4000> failed",
        "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.4.0.7]:43210",
        "connect [2001:db8::20bd]:4000: refused, remote=[::ffff:10.4.0.7]:1",
        "The client socket has timed out after 900s while trying to connect to (kestrel.quarry.internal, 29500).",
        "[c10d] The client socket has failed to connect to [kestrel]:29500 (errno: 110).",
        "The IPv6 network addresses of (kestrel, 29500) cannot be retrieved",
        "TCPStore client failed to connect/validate to host kestrel:29500",
        "The node 'kestrel.quarry.example_4242_0' has failed to send a keep-alive heartbeat",
        "[kestrel:04242] *** Process received signal ***",
        "[kestrel:4242 :0:4242] Caught signal 11 (Segmentation fault)",
        "mpirun noticed that process rank 1 with PID 0 on node kestrel exited on signal 9 (Killed).",
        "[proxy:0:1@kestrel] HYD_pmcd_pmip_control_cmd_cb: assert (!closed) failed",
        "pdsh@kestrel: quarry: ssh exited with exit code 1",
        "kestrel-b: RuntimeError: CUDA error",
        "10.4.0.7: RuntimeError: CUDA error",
        "ssh: connect to host kestrel port 22: Connection refused",
        "(RayTrainWorker pid=4242, ip=10.4.0.7) RuntimeError: the worker 10.4.0.7 died",
        "Jan  2 03:04:05 kestrel kernel: NVRM: Xid 79",
        "HTTPSConnectionPool(host='kestrel', port=443): see http://quarry.example/",
        "OSError: kestrel.quarry.svc.cluster.local does not answer",
    ],
)
def test_hosts_and_addresses_in_a_log(line):
    (redacted,) = redacted_lines(line)
    assert not leaks(redacted) and "20bd" not in redacted
    assert "host-1" in redacted


@pytest.mark.parametrize(
    "line",
    [
        "nvidia-cublas-cu12 12.4.5.8, cuDNN 9.1.0.70, curand 10.3.5.147, nvidia-curand-cu12==10.3.5.147",
        "libcufft.so.10.3.0.75: version mismatch, found 10.3.0.75",
        "[rank0]:[E ProcessGroupNCCL.cpp:1414] [socket.cpp:697] c10d::DistBackendError at c10::Error",
        "RuntimeError: shape (batch, 4096) of x[0] on cuda:0 does not fit (size, 50257)",
        "ModuleNotFoundError: No module named 'google.protobuf.internal'",
        "python3: symbol lookup error: libfoo.so.1: undefined symbol: memcpy@GLIBC_2.14",
        "failed to connect to [localhost]:29500, 127.0.0.1:29500 or 0.0.0.0:29500",
    ],
)
def test_what_only_looks_like_a_host_stays(line):
    assert redacted_lines(line) == [line]


def test_a_host_has_one_pseudonym_throughout_a_log():
    lines = "srun: error: n17: task 0", "host : n17.a.example", "N17 and n18 died", "srun: error: n[18-19]: tasks 1-2"
    assert redacted_lines(*lines) == [
        "srun: error: host-1: task 0",
        "host : host-1",
        "host-1 and host-2 died",
        "srun: error: host-3: tasks 1-2",
    ]
