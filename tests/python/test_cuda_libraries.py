"""How the command line uses NVRTC, shown with stand-ins installed as NVIDIA's wheels are."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from command_line import BUILD

# It fails every compilation, with a log that gives its options. With STARTED, it leaves its
# process's number in that folder and takes a minute.
STAND_IN = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
static const int known[] = {KNOWN};
static char log_text[1000];
int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = sizeof(known) / sizeof(int); return 0; }
int nvrtcGetSupportedArchs(int* all) { memcpy(all, known, sizeof(known)); return 0; }
int nvrtcCompileProgram(void* program, int count, const char** options) {
#ifdef STARTED
  snprintf(log_text, sizeof(log_text), "%s/%d", STARTED, getpid());
  fclose(fopen(log_text, "w"));
  sleep(60);
#endif
  for (int i = 0; i < count; ++i) strcat(strcat(log_text, options[i]), " ");
  return 6;
}
int nvrtcGetProgramLogSize(void* program, size_t* size) { *size = sizeof(log_text); return 0; }
int nvrtcGetProgramLog(void* program, char* to) { strcpy(to, log_text); return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcGetCUBINSize() { return 0; }
int nvrtcGetCUBIN() { return 0; }
int nvrtcDestroyProgram() { return 0; }
"""
RELEASES = {0: "80,90", 8: "80,90,100,101,120", 9: "80,90,100,101,103,120,121"}


def install_command(environment):
    if not shutil.which("cc") or not (BUILD / "rondo").exists():
        pytest.skip("it needs a C compiler and the built command")
    (environment / "bin").mkdir(parents=True)
    return shutil.copy(BUILD / "rondo", environment / "bin")


def install(environment, minor, *flags):
    folder = environment / "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"
    folder.mkdir(parents=True)
    words = ["cc", "-shared", "-fPIC", f"-DMINOR={minor}", f"-DKNOWN={RELEASES[minor]}", *flags]
    words += ["-xc", "-", "-o", folder / "libnvrtc.so.12"]
    subprocess.run(words, input=STAND_IN, text=True, check=True)


@pytest.mark.parametrize(
    ("beside", "active", "architecture", "release", "target"),
    [
        (8, 9, "sm_90", "12.8", "sm_90"),
        (8, 9, "sm_103", "12.8", "sm_100"),
        (8, 9, "sm_121", "12.8", "sm_120"),
        (9, 8, "sm_121", "12.9", "sm_121"),
        (0, 8, "sm_80", "12.0", "sm_80"),
        (0, 8, "sm_90", "12.8", "sm_90"),
        (0, 8, "sm_120", "12.8", "sm_120"),
    ],
)
def test_the_first_nvrtc_that_serves_the_card_is_taken(
    tmp_path, beside, active, architecture, release, target
):
    own, other = tmp_path / "own [1]", tmp_path / "other"
    program = install_command(own)
    install(own, beside)
    install(other, active)
    done = subprocess.run(
        [program, "compile", "--arch", architecture, "--alg=VANILLA_RNN", "t2mb1sic8"],
        env={**os.environ, "VIRTUAL_ENV": str(other), "RONDO_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert f"NVRTC {release} could not compile" in done.stderr
    assert f"--gpu-architecture={target} " in done.stderr


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_worker_behind(tmp_path, stop):
    started = tmp_path / "started"
    started.mkdir()
    program = install_command(tmp_path / "own")
    install(tmp_path / "own", 8, f'-DSTARTED="{started}"')
    with subprocess.Popen(
        [program, "compile", "--arch=sm_90", "--jobs=2", "--alg=VANILLA_RNN", "t2mb1sic8"],
        # Opening a card would compile a first kernel in the command's own process.
        env={**os.environ, "RONDO_CACHE_DIR": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        wait_until(lambda: len(os.listdir(started)) == 2)
        workers = os.listdir(started)
        assert str(command.pid) not in workers
        command.send_signal(stop)
    wait_until(lambda: not any(map(is_running, workers)))
    assert not list((tmp_path / "cache").rglob("*"))
