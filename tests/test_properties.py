"""What holds for every snapshot. Each test is seeded, so a failure comes back."""

import copy
import dataclasses
import json
import os
from collections.abc import Mapping
from random import Random
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from envaudit import api
from envaudit.model.codec import encode
from envaudit.model.snapshot import Environment
from envaudit.report import FORMATS
from tests.binaries.compiling import needs_gcc
from tests.binaries.miniature import Miniature
from tests.collector import standin
from tests.fuzz import seeds
from tests.support import FIXTURES, ROUNDS, alarms, environment, run, run_json, spawn
from tools.fuzz.mutation import TEXTS, places_in
from tools.fuzz.targets import knowledge, use_everywhere

pytestmark = [needs_gcc, pytest.mark.rounds]

GPUS = ["Tesla K80", "GTX 1080 Ti", "Tesla V100-SXM2-32GB", "Tesla T4", "A100", "RTX 3090", "L4", "H100", "B200"]
DRIVERS = ["440.33.01", "470.57.02", "525.60.13", "535.104.05", "550.90.07", "570.86.15", "580.95.05"]
STACKS = [
    "torch==1.4.0 torchvision==0.5.0 numpy==1.19.5 python==3.7.9",
    "torch==1.8.1+cu111 torchvision==0.9.1+cu111 numpy==1.19.5 python==3.8.10",
    "torch==1.12.1+cu116 torchvision==0.13.1+cu116 torchaudio==0.12.1+cu116 numpy==1.23.5 python==3.9.13",
    "torch==2.0.1+cu118 torchvision==0.15.2+cu118 triton==2.0.0 numpy==1.26.4 python==3.10.12",
    "torch==2.2.2 torchvision==0.17.2 triton==2.2.0 numpy==1.26.4 xformers==0.0.25.post1 python==3.11.9",
    "torch==2.6.0+cu124 torchvision==0.21.0+cu124 triton==3.2.0 nvidia-cudnn-cu12==9.1.0.70 python==3.12.3",
    "torch==2.7.1+cu118 torchvision==0.22.1+cu118 triton==3.3.1 numpy==2.2.4 python==3.12.3",
    "torch==2.7.1+cu128 torchvision==0.22.1+cu128 triton==3.3.1 numpy==2.2.4 flash-attn==2.8.3 python==3.13.1",
    "torch==2.14.1+cu126 torchvision==0.29.1+cu126 triton==3.8.0 numpy==2.2.4 python==3.12.3",
    "torch==2.14.1+cu130 torchvision==0.29.1+cu130 triton==3.8.0 numpy==2.2.4 python==3.11.9",
]


def check(facts, **options):
    return api.check(environment(**facts), knowledge=knowledge(), **options)


def some_server(random):
    """With the facts that follow from the others, as `collect` stores them."""
    packages = dict(pin.split("==") for pin in random.choice(STACKS).split())
    facts = {
        "host": {"os": "linux", "machine": "x86_64", "glibc": "2.35"},
        "python": {"version": packages.pop("python")},
        "driver": {"version": random.choice(DRIVERS)},
        "gpus": [{"name": name} for name in random.sample(GPUS, random.choice([1, 1, 2]))],
        "torch": {"version": packages["torch"], "installer": "pip"},
        "packages": packages,
    }
    return encode(check(facts).environment)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return [encode(each) for each in seeds.environments(tmp_path_factory.mktemp("seeds"))]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return Miniature(tmp_path_factory.mktemp("install") / "venv")


def with_less(facts, random):
    """Some facts become unknown. A list of packages that loses one is no longer complete."""
    facts, share = copy.deepcopy(facts), random.choice([0.05, 0.2, 0.5])
    count = len(facts["packages"])
    for holder, key in list(places_in(facts)):
        if isinstance(holder, dict) and random.random() < share:
            del holder[key]
    return facts if len(facts.get("packages", ())) == count else {**facts, "packages_complete": False}


def test_taking_facts_out_of_a_snapshot_that_passes_never_makes_it_fail(stored, driver, install):
    random = Random(1)
    live = run_json("collect", "--python", install.home, env=standin.variables(driver))["environment"]
    candidates = [*[live] * 10, *stored, *(some_server(random) for _ in range(40))]
    passing = [facts for facts in candidates if check(facts).verdict != "fail"]
    assert live in passing
    assert len(passing) > 20
    for facts in passing * ROUNDS:
        less = with_less(facts, random)
        try:
            report = check(less)
        except api.InputError:  # a record has lost the name of what it is about
            continue
        assert report.verdict != "fail", (alarms(report), json.dumps(less))


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, []),
        ({"STANDIN_DRIVER": "470.57.02", "STANDIN_CUDA": "11040"}, ["--uses", "compile"]),
        ({"faults": "nvmlInitWithFlags=18 nvmlInit_v2=18 cuInit=803"}, []),
        ({"gpus": ["NVIDIA B200| sm=100", standin.H100], "CUDA_VISIBLE_DEVICES": "1"}, ["--expect-gpus", "4"]),
        ({}, ["--gpu", "T4", "--with", "torch==2.14.1"]),
    ],
)
def test_collect_then_check_equals_check_on_a_live_host(driver, install, settings, options):
    variables = standin.variables(driver, **settings)
    snapshot = run("collect", "--python", install.home, env=variables).stdout
    later = run_json("check", "--from", "-", *options, input=snapshot)
    at_once = run_json("check", "--python", install.home, *options, env=variables)
    assert timeless(later) == timeless(at_once)


def timeless(report):
    return {**report, "environment": {**report["environment"], "collected_at": None}}


@pytest.mark.parametrize("options", [{}, {"gpus": ["B200"], "driver": "535"}, {"with_": ["torch==2.7.1+cu118"]}])
def test_a_saved_snapshot_or_report_is_judged_as_its_source_is(stored, options):
    pastes = [encode(api.collect(files=[path])) for path in sorted((FIXTURES / "pasted").iterdir())]
    for facts in Random(str(options)).sample(stored + pastes, min(2 * ROUNDS, len(stored + pastes))):
        assert encode(check(encode(check(facts).environment), **options)) == encode(check(facts, **options))


def shuffled(items, random):
    return random.sample(list(items), len(items))


def reordered(value, random):
    if isinstance(value, dict):
        return {key: reordered(value[key], random) for key in shuffled(value, random)}
    return [reordered(item, random) for item in value] if isinstance(value, list) else value


def judgement(report):
    return {key: value for key, value in encode(report).items() if key != "environment"}, api.render(report, "text")


def test_the_order_of_a_snapshot_s_keys_and_packages_changes_nothing(stored):
    random = Random(2)
    mixed = [some_server(random) for _ in range(2 * ROUNDS)]
    for facts in mixed:
        facts["packages"] = {**some_server(random)["packages"], "torch": facts["torch"]["version"]}
    for facts in stored * ROUNDS + mixed:
        other = reordered(facts, random)
        other |= {key: shuffled(other[key], random) for key in ("distributions", "absent")}
        assert judgement(check(other)) == judgement(check(facts))


def test_the_order_of_options_changes_no_finding_and_no_command():
    def gist(report):
        # Comments name the GPUs in the order given, so the punctuation follows other words.
        words = [sorted(word.rstrip(",;.") for word in command.split()) for command in report.fix.commands]
        return report.verdict, sorted(alarms(report)), sorted(each.rule for each in report.undecided), words

    random = Random(3)
    for _ in range(2 * ROUNDS):
        facts = some_server(random)
        options = {
            "gpus": random.sample(GPUS[1:], random.choice([0, 2, 3])),
            "uses": random.sample(["compile", "bf16", "extensions", "distributed", "torchvision"], 3),
            "with_": random.sample(random.choice(STACKS).split()[:-1], random.choice([0, 2, 3])),
        }
        backwards = {name: values[::-1] for name, values in options.items()}
        assert gist(check(facts, **backwards)) == gist(check(facts, **options)), (json.dumps(facts), options)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return seeds.damaged_root(tmp_path_factory.mktemp("damaged"))


@pytest.mark.slow
def test_the_hash_seed_changes_no_output(root, stored, tmp_path):
    nodes = [{**facts, "host": {**facts["host"], "name": f"n{number}"}} for number, facts in enumerate(stored)]
    lines = "\n".join(json.dumps({"schema_version": 1, "environment": facts}) for facts in nodes)
    work = ["--gpu", "B200", "--gpu", "V100", "--driver", "535", "--code", FIXTURES / "code/gan", "--uses", "compile"]
    check = ["check", "--root", root, "--python", "/venv", *work, "--format", "json"]

    def outputs(seed):
        variables = {"PYTHONHASHSEED": seed}
        return [
            timeless(json.loads(spawn(*check, env=variables).stdout)),
            spawn("fleet", "-", "--verbose", input=lines, env=variables).stdout,
            spawn("explain", "--log", FIXTURES / "logs/torchrun-no-kernels.log", env=variables).stdout,
        ]

    first = outputs(0)
    assert all(first)
    for seed in (1, 2):
        assert outputs(seed) == first


def test_the_order_of_a_folder_s_listing_changes_no_output(root, monkeypatch):
    def outputs():
        known = api.load_knowledge([FIXTURES / "entries"])
        found = dataclasses.replace(api.collect("/venv", root=root), collected_at="2026-01-31T12:00:00Z")
        report = api.check(found, gpus=["B200"], code=[FIXTURES / "code"], knowledge=known)
        return [api.render(report, format) for format in FORMATS]

    class Listing(list):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            return False

        def __next__(self):
            return self.pop() if self else next(iter(()))

    first, random, listdir, scandir = outputs(), Random(4), os.listdir, os.scandir
    monkeypatch.setattr(os, "listdir", lambda path: shuffled(listdir(path), random))
    monkeypatch.setattr(os, "scandir", lambda path: Listing(shuffled(list(scandir(path)), random)))
    for _ in range(ROUNDS):
        assert outputs() == first


def is_required(field):
    return field.default is field.default_factory is dataclasses.MISSING


def arbitrary(hint, name, random, seen):
    """A JSON value of a type of the model. Its texts are odd, or were seen under the same name."""
    if type(None) in get_args(hint):
        hint = get_args(hint)[0]
    origin, arguments = get_origin(hint), get_args(hint)
    if dataclasses.is_dataclass(hint):
        hints = get_type_hints(hint)
        names = [each.name for each in dataclasses.fields(hint) if is_required(each) or random.random() < 0.6]
        return {each: arbitrary(hints[each], each, random, seen) for each in names}
    if origin is tuple:
        return [arbitrary(arguments[0], name, random, seen) for _ in range(random.randint(0, 3))]
    if origin is Mapping:
        keys = [arbitrary(str, f"keys of {name}", random, seen) for _ in range(random.randint(0, 4))]
        return {key: arbitrary(arguments[1], key, random, seen) for key in keys}
    if origin is Literal or hint is not str:
        return random.choice(arguments or ([True, False] if hint is bool else [0, 1, -1, 3, 18, 803, 2**64 - 1]))
    usual, odd = random.choice(seen.get(name) or seen["version"]), random.choice(TEXTS)
    return random.choice([usual, usual, usual, odd, usual + odd, odd + usual, usual[: random.randint(0, 5)]])


def texts_by_name(stored):
    seen = {}
    for holder, key in places_in(stored):
        value = holder[key]
        texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
        seen.setdefault(key, []).extend(texts)
        seen.setdefault(f"keys of {key}", []).extend(value if isinstance(value, dict) else ())
    seen["package"] = seen["packages"] = seen["holders"] = seen["keys of packages"]
    seen["name"] += seen["package"]
    return seen


def some_snapshot(random, stored, seen):
    """Parts that are made up, beside sound parts, which let the rules get as far as the former."""
    sound, made_up = {**some_server(random), **random.choice([{}, *stored])}, arbitrary(Environment, "", random, seen)
    share = random.choice([0.2, 0.5, 1])
    return {**sound, **{key: value for key, value in made_up.items() if random.random() < share}}


def test_any_well_typed_snapshot_is_judged_solved_explained_and_rendered(stored):
    random, seen = Random(5), texts_by_name(stored)
    for number in range(4 * ROUNDS):
        use_everywhere(environment(**some_snapshot(random, stored, seen)), number)
