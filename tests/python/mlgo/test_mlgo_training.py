"""The steps of `tencast mlgo` from a corpus to a policy, on a tiny corpus."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers.mlgo_programs import MAIN, SHIPPED, TARGETS, make_function, run_program, run_tool
from helpers.ray_cluster import TwoNodeCluster
from tencast.mlgo._common import find_tool
from tencast.mlgo._policy import _COMPARED, _SITUATION, Architecture, run_model
from tencast.mlgo._policy_file import read_trained_on, read_weights
from tencast.mlgo._ppo import improve
from tencast.mlgo._rollouts import NOISE, Rollout

# These share one training, so they stay in one process.
pytestmark = pytest.mark.xdist_group("mlgo")

PROJECTS = ("alpha", "beta", "gamma")
ITERATIONS = 6
TRAINING = ("--iterations", str(ITERATIONS), "--functions", "4", "--seed", "3")


class Workshop:
    """A folder with a corpus of three projects, in which steps run."""

    def __init__(self, tool, folder):
        self.tool, self.folder = tool, folder
        for project in PROJECTS:
            (folder / project).mkdir()
            for seed, name in enumerate(("first", "second")):
                text = "".join(make_function(f"{project}{i}", seed, 18 + 2 * i) for i in range(4))
                (folder / project / f"{name}.c").write_text(text)
                flags = [*TARGETS["x86-64"], "-O2", "-Xclang", "-fembed-bitcode=all", "-c"]
                run_tool("clang", *flags, f"{name}.c", folder=folder / project)
        self("corpus", *PROJECTS, "-o", "corpus")

    def start(self, *arguments, **environment):
        # The steps would each have XLA compile the same functions.
        environment["JAX_COMPILATION_CACHE_DIR"] = str(self.folder / "xla")
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return subprocess.Popen(
            [self.tool, "mlgo", *arguments],
            cwd=self.folder,
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, status=0, **environment):
        return finish(self.start(*arguments, **environment), status)

    def branch(self, name):
        """A copy of the reference's folder, as it was before training."""
        ignored = shutil.ignore_patterns("checkpoint.npz", "policy.onnx", "curve.*")
        return shutil.copytree(self.folder / "reference", self.folder / name, ignore=ignored)

    def read_policy(self, name):
        return (self.folder / name / "policy.onnx").read_bytes()


def finish(process, status=0):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return output, errors


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.fixture(scope="module")
def mlgo(tencast_tool, tmp_path_factory):
    return Workshop(tencast_tool, tmp_path_factory.mktemp("mlgo"))


@pytest.fixture(scope="module")
def reference(mlgo):
    """What each step printed, when they ran one by one."""
    return {
        "trace": mlgo("trace", "corpus", "-o", "reference", "--hold-out", "gamma"),
        "vocab": mlgo("vocab", "-o", "reference"),
        "warmstart": mlgo("warmstart", "-o", "reference", "--seed", "3"),
        "train": mlgo("train", "-o", "reference", *TRAINING),
    }


def test_each_step_leaves_its_result(mlgo, reference):
    folder = mlgo.folder / "reference"
    assert re.fullmatch(
        r"to train on: \d+ decisions in 16 functions of 4 modules\n"
        r"held out: \d+ decisions in 8 functions of 2 modules\n",
        reference["trace"][0],
    )
    quantiles = json.loads((folder / "vocab.json").read_text())
    assert all(row == sorted(row) for row in quantiles.values())
    assert float(re.search(r"on ([\d.]+)% of \d+ held-out", reference["warmstart"][1])[1]) > 90
    assert f"iteration {ITERATIONS} of {ITERATIONS}" in reference["train"][1]
    assert len((folder / "curve.csv").read_text().splitlines()) == 1 + ITERATIONS
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")

    policy = onnx.load(folder / "policy.onnx")
    onnx.checker.check_model(policy, full_check=True)
    properties = {entry.key: entry.value for entry in policy.metadata_props}
    assert properties["features"].split(",") == list(quantiles)
    assert (properties["architecture"], properties["llvm_version"][:3]) == ("x86-64", "22.")
    assert json.loads(properties["trained_on"]) == ["alpha", "beta"]
    assert mlgo.read_policy("reference") != (folder / "warmstart.onnx").read_bytes()


def test_the_trained_policy_is_evaluated_and_deployed(mlgo, reference):
    (mlgo.folder / "main.c").write_text(MAIN + make_function("first") + make_function("second"))
    policy = ["--policy", "reference/policy.onnx"]
    timing = ["--build", f"{find_tool('clang')} -O2 $FLAGS main.c -o $OUT/a", "--run", "$OUT/a"]
    report = json.loads(mlgo("evaluate", "corpus", *policy, *timing, "--rounds=1", "--json")[0])
    assert (list(report["groups"]), report["all"]["functions"]) == (["gamma"], 8)
    for column in ("score", "spills", "code_size"):
        assert 0 < abs(report["all"][column]) < 0.5
    assert min(report["all"]["compile_time"], report["all"]["run_time"]) > -1
    _, error = mlgo("evaluate", "corpus", *policy, "--only", "alpha", status=1)
    assert "trained on all of these modules" in error

    flags = shlex.split(mlgo("flags", "--arch", "x86-64", *policy)[0])
    for name, added in {"default": [], "learned": flags}.items():
        run_tool("clang", "-O2", *added, "main.c", "-o", name, folder=mlgo.folder)
    assert len({run_program(mlgo.folder / name, "x86-64") for name in ("default", "learned")}) == 1


def test_steps_replace_only_their_own_files(mlgo, reference):
    for name in ("policy.onnx", "curve.png", "vocab.json", "run.json"):
        path = mlgo.folder / f"with {name}" / name
        path.parent.mkdir()
        path.write_text('{"format_version": 1}')
        assert name in mlgo("train", "corpus", "-o", path.parent, status=1)[1]
        assert [each.read_text() for each in path.parent.iterdir()] == ['{"format_version": 1}']

    folder = mlgo.branch("replacing")
    shutil.copy(SHIPPED / "x86-64.onnx", folder / "policy.onnx")
    assert "not from this training" in mlgo("train", "-o", folder, status=1)[1]
    _, error = mlgo("train", "-o", folder, "--start-from", "replacing/policy.onnx", status=1)
    assert "would replace the policy" in error
    assert mlgo.read_policy("replacing") == (SHIPPED / "x86-64.onnx").read_bytes()
    (folder / "run.json").chmod(0o600)
    mlgo("vocab", "-o", folder)
    assert (folder / "run.json").stat().st_mode & 0o777 == 0o600


def test_training_can_start_from_a_policy(mlgo, reference):
    folder = mlgo.branch("borrowing")
    settings = json.loads((folder / "run.json").read_text())
    del settings["start_from"]
    (folder / "run.json").write_text(json.dumps(settings))
    _, error = mlgo("train", "-o", folder, "--start-from", "alpha/first.c", status=1)
    assert "alpha/first.c" in error
    mlgo("train", "-o", folder, "--start-from", SHIPPED / "x86-64.onnx", "--iterations=1")
    policy = mlgo.read_policy("borrowing")
    assert {"alpha", "lua"} < set(read_trained_on(policy))
    trained, shipped, warm = (
        read_weights(each)[-194:]
        for each in (
            policy,
            *map(Path.read_bytes, [SHIPPED / "x86-64.onnx", folder / "warmstart.onnx"]),
        )
    )
    assert np.linalg.norm(trained - shipped) < 0.7 * np.linalg.norm(trained - warm)


def test_a_killed_training_resumes_to_the_same_policy(mlgo, reference):
    folder = mlgo.branch("killed")
    process = mlgo.start("train", "-o", folder, *TRAINING)
    wait_for(folder / "checkpoint.npz", process)
    process.kill()
    finish(process, -signal.SIGKILL)
    _, log = mlgo("train", "-o", folder)
    assert int(re.search(r"resuming after iteration (\d+)", log)[1]) < ITERATIONS
    assert mlgo.read_policy("killed") == mlgo.read_policy("reference")
    assert "was started with seed 3" in mlgo("train", "-o", folder, "--seed=4", status=1)[1]


def test_the_whole_workflow_survives_a_worker_on_a_cluster(mlgo, reference):
    with TwoNodeCluster() as cluster:
        joining = ["--ray-address", cluster.address]
        arguments = ["corpus", "-o", "cluster", "--hold-out", "gamma", *TRAINING, *joining]
        process = mlgo.start("train", *arguments)
        wait_for(mlgo.folder / "cluster" / "checkpoint.npz", process)
        cluster.kill_worker()
        assert process.poll() is None
        assert "skipped" not in finish(process)[1]
        table, _ = mlgo("evaluate", "corpus", "--policy", "cluster/policy.onnx", *joining)
    assert re.search(r"^gamma +8 +[-+][\d.]+%", table, re.MULTILINE)
    ours, theirs = (
        np.loadtxt(mlgo.folder / name / "curve.csv", delimiter=",", skiprows=1)
        for name in ("cluster", "reference")
    )
    # No episode was lost.
    np.testing.assert_array_equal(ours[:, 3], theirs[:, 3])


def test_modules_that_crash_or_hang_are_reported_and_skipped(mlgo):
    # This clang crashes on one project while it is traced, and hangs in the rollouts of another.
    wrapper = mlgo.folder / "bin" / "clang"
    wrapper.parent.mkdir()
    wrapper.write_text(f"""#!/bin/sh
        grep -qs gamma0 in.bc && kill -SEGV $$
        case "$*" in *tencast-only=beta*) sleep 600;; esac
        exec {find_tool("clang")} "$@" """)
    wrapper.chmod(0o755)
    options = ["--hold-out=", "--iterations=3", "--functions=4", "--timeout=8"]
    _, errors = mlgo("train", "corpus", "-o", "faulty", *options, TENCAST_LLVM_BIN=wrapper.parent)
    assert "warning: skipped gamma/first.o: clang crashed with SIGSEGV" in errors
    assert re.search(r"warning: skipped beta/\w+.o: clang did not finish in 8 s", errors)
    assert "iteration 3 of 3" in errors


def test_training_differentiates_the_network_that_the_file_holds():
    random = np.random.default_rng(0)
    features = ["mask", *_COMPARED, *_SITUATION]
    compiler = {"architecture": "x86-64", "llvm_version": "22", "features": features}
    architecture = Architecture(compiler, np.sort(random.random((len(features), 17), np.float32)))
    weights = architecture.initialize(random)
    observations = random.random((50, 33, len(features)), np.float32)
    observations[..., 0] = legal = observations[..., 0] < 0.7
    # Only the clone's opinion counts.
    policy_weights = weights[-architecture.policy_weight_count :]
    policy_weights[:] = policy_weights > 0
    logits = run_model(architecture.serialize(weights, []), observations)
    logs = architecture.run_clone(weights, architecture.encode(observations), legal)
    np.testing.assert_allclose(logits, np.exp(logs), rtol=1e-4)


def test_ppo_finds_the_best_ratios_of_policy_weights_through_noisy_rewards():
    random = np.random.default_rng(0)
    best, weights = random.normal(size=10), np.zeros(15, np.float32)

    def get_cosines(policy_weights):
        return (
            policy_weights
            @ best
            / np.linalg.norm(best)
            / (np.linalg.norm(policy_weights, axis=-1) + 1e-9)
        )

    def play():
        noise = random.standard_normal((16, 10), np.float32)
        cosines = get_cosines(weights[5:] + NOISE * np.vstack([0 * best, noise]))
        return Rollout(np.float32(random.normal(cosines, 0.1)), noise)

    for iteration in range(60):
        weights = improve(weights, [play() for _ in range(32)], iteration / 60)
    assert not weights[:5].any()
    assert get_cosines(weights[5:]) > 0.99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "-o", "new"], "holds no earlier step; name a corpus"),
        (["train", "alpha", "-o", "new"], "there is no corpus_description.json"),
        (["trace", "corpus", "-o", "new", "--hold-out", "delta"], "no project or model 'delta'"),
        (["evaluate", "corpus"], "name a policy"),
        (["evaluate", "corpus", "--policy", "alpha/first.c"], "alpha/first.c"),
    ],
)
def test_bad_input_is_explained(mlgo, arguments, message):
    assert message in mlgo(*arguments, status=1)[1]
