"""The thread pool as users get it: one C99 file, here run among made-up cgroups."""

import os
import subprocess

import pytest

PROGRAM = r"""
#include "tencast_pool.h"
#include <stdio.h>

static void record(void *data, int32_t task, int32_t worker) {
  (void)worker;
  ++((int *)data)[task];
}

int main(void) {
  int runs[100] = {0};
  tencast_pool *pool = tencast_pool_create(3);
  for (int round = 0; round < 1000; ++round)
    tencast_pool_parallel_for(pool, record, runs, 100);
  tencast_pool_destroy(pool);
  for (int i = 0; i < 100; ++i)
    if (runs[i] != 1000)
      return 1;
  printf("%d\n", (int)tencast_available_threads());
  return 0;
}
"""

CPUS = len(os.sched_getaffinity(0))


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


# The content of /proc/self/cgroup, the files under /sys/fs/cgroup, and the threads allowed.
CGROUPS = {
    "no quota": ("0::/a", {"a/cpu.max": "max 100000"}, CPUS),
    "no files": ("0::/a", {}, CPUS),
    "own quota": ("0::/a/b", {"a/b/cpu.max": "50000 50000"}, 1),
    "parent's quota": ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1),
    "sibling's quota": ("0::/a/b", {"a/c/cpu.max": "100000 100000"}, CPUS),
    "less than one CPU": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "more than there are": ("0::/", {"cpu.max": "999900000 100000"}, CPUS),
    "version 1": ("5:memory:/m\n4:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", "100000"), 1),
    "version 1, in a container": ("4:cpu:/docker/abc", version_1("cpu", "100000"), 1),
    "version 1, no quota": ("4:cpu:/a", version_1("cpu/a", "-1"), CPUS),
    "version 1, other controller": ("3:cpuset:/a", version_1("cpuset/a", "100000"), CPUS),
    "version 1, in another order": ("4:cpuacct,cpu:/a", version_1("cpu,cpuacct/a", "100000"), 1),
    "version 1, by its link": ("4:net_cls,cpu:/a", version_1("cpu/a", "100000"), 1),
    "hybrid": ("4:memory:/a\n0::/a", {"unified/a/cpu.max": "100000 100000"}, 1),
}


def mount(root, place, kind, options):
    return f"35 24 0:30 {root} {place} rw,nosuid shared:9 master:2 - {kind} none {options}"


# The content of /proc/self/cgroup, a line of mountinfo, the files, and the threads allowed.
MOUNTS = {
    "anywhere": (
        "4:cpu,cpuacct:/a",
        mount("/", r"/my\040groups", "cgroup", "rw,cpuacct,cpu"),
        version_1("my groups/a", "100000"),
        1,
    ),
    "below the container's group": (
        "4:cpu:/docker/abc/job",
        mount("/docker/abc", "/sys/fs/cgroup/cpu", "cgroup", "rw,cpu"),
        version_1("sys/fs/cgroup/cpu/job", "100000") | version_1("sys/fs/cgroup/cpu", "-1"),
        1,
    ),
    "the container's quota": (
        "4:cpu:/docker/abc/job",
        mount("/docker/abc", "/groups", "cgroup", "rw,cpu"),
        version_1("groups/job", "99900000") | version_1("groups", "100000"),
        1,
    ),
    "a namesake inside the container": (
        "0::/docker/abc",
        mount("/docker/abc", "/sys/fs/cgroup", "cgroup2", "rw"),
        {"sys/fs/cgroup/docker/cpu.max": "100000 100000"},
        CPUS,
    ),
    "another group's mount": (
        "4:cpu:/docker/abc",
        mount("/docker/ab", "/groups", "cgroup", "rw,cpu"),
        version_1("groups", "100000"),
        CPUS,
    ),
    "another controller's mount": (
        "4:cpu:/",
        mount("/", "/groups", "cgroup", "rw,cpuset"),
        version_1("groups", "100000"),
        CPUS,
    ),
    "version 2": (
        "1:name=systemd:/b\n0::/a",
        mount("/", "/run/groups", "cgroup2", "rw,nsdelegate"),
        {"run/groups/a/cpu.max": "100000 100000"},
        1,
    ),
}


def compile_program(c_compiler, repository, folder, *flags):
    (folder / "main.c").write_text(PROGRAM)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"]
    sources = [folder / "main.c", repository / "runtime" / "tencast_pool.c"]
    command = [c_compiler, *strict, "-I", repository / "runtime", *sources, *flags]
    subprocess.run([*command, "-o", folder / "main"], check=True)
    return folder / "main"


@pytest.fixture(scope="module")
def rooted_program(c_compiler, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    return compile_program(c_compiler, repository, folder, '-DTENCAST_POOL_ROOT="."')


def count_threads(program, folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return int(subprocess.check_output([program], cwd=folder, timeout=60))


@pytest.mark.parametrize("case", CGROUPS)
def test_available_threads_respect_cgroups(rooted_program, case, tmp_path):
    membership, settings, threads = CGROUPS[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in settings.items()}
    files["proc/self/cgroup"] = membership
    assert count_threads(rooted_program, tmp_path, files) == threads


@pytest.mark.parametrize("case", MOUNTS)
def test_cgroups_are_found_where_they_are_mounted(rooted_program, case, tmp_path):
    membership, line, settings, threads = MOUNTS[case]
    others = [mount("/", "/", "overlay", "lowerdir=" + "/layer:" * 2000), "1 - cgroup ", ""]
    files = {"proc/self/cgroup": membership, "proc/self/mountinfo": "\n".join([*others, line])}
    assert count_threads(rooted_program, tmp_path, files | settings) == threads


def test_portable_build_runs_every_task(c_compiler, repository, tmp_path):
    program = compile_program(c_compiler, repository, tmp_path, "-DTENCAST_POOL_PORTABLE", "-lm")
    assert int(subprocess.check_output([program], timeout=60)) == os.cpu_count()
