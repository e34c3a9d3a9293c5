"""The last commit on emulated 64-bit Arm, on Windows's Python under Wine, and on the newest Python.

micromamba brings each of those Pythons from conda-forge.
"""

import functools
import os
import shutil

import pytest

import tfrl
from tests.verify import on_device
from tests.verify.test_install import RUNTIME, URL, UV, run_in

pytestmark = pytest.mark.verify
VERSION = "3.12"
CORTEX_A72 = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
REPLACING = """
import pathlib, threading, pytest
from tfrl.core.files import staged
with staged(path := pathlib.Path("a")) as draft:
    draft.write_text("newer")
    reader = path.open()
    with pytest.raises(PermissionError):
        draft.replace(path)
    threading.Timer(0.3, reader.close).start()
"""


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"It needs {' and '.join(programs)}.")


def make_python(folder, *arguments):
    run_in(folder, "micromamba", "create", "-qy", "-p", folder / "python", "-c", "conda-forge", *arguments)
    return folder / "python"


def install(packages, platform, *requirements):
    run_in(packages, *UV, "--target=.", f"--python-platform={platform}", f"--python-version={VERSION}", *requirements)


def assert_exports_act_like_the_agent(folder, env="CartPole-v1"):
    episodes = tfrl.record(tfrl.load(folder / "agent.keras"), env, steps=100, seed=0)
    for name in "policy.tflite", "saved_model":
        assert tfrl.verify(tfrl.runtime.load(folder / name), episodes).passed


@needs("micromamba", "qemu-aarch64-static")
def test_the_runtime_acts_logs_and_learns_on_64_bit_arm(tmp_path):
    system = "sysroot_linux-aarch64=2.34", "libstdcxx"
    root = make_python(tmp_path, "--platform=linux-aarch64", f"python={VERSION}", *system)
    install(root / "lib" / f"python{VERSION}" / "site-packages", "aarch64-manylinux_2_34", RUNTIME)
    libraries = root / "aarch64-conda-linux-gnu" / "sysroot"
    # The processor of a Raspberry Pi 4. QEMU 7 would show the host's /proc/cpuinfo, at which LiteRT crashes.
    (libraries / "proc").mkdir()
    (libraries / "proc" / "cpuinfo").write_text("".join(map(CORTEX_A72.format, range(os.cpu_count()))))
    python = "qemu-aarch64-static", "-cpu", "cortex-a72", "-L", libraries, root / "bin" / "python"
    assert run_in(tmp_path, *python, "-c", "import platform; print(platform.machine())") == "aarch64\n"
    run_in(tmp_path, *python, on_device.__file__)
    on_device.check(tmp_path, tmp_path / "here")


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Returns a function that runs Windows's Python, with all of tfrl, in a folder."""
    root = make_python(folder := tmp_path_factory.mktemp("windows"), "--platform=win-64", f"python={VERSION}")
    install(root / "Lib" / "site-packages", "x86_64-pc-windows-msvc", URL, "pytest", "hypothesis")
    (root / "DLLs" / "_wmi.pyd").unlink()  # It calls what Wine 8 lacks, and the module `platform` does without it.
    # Wine's own C runtime lacks functions that NumPy calls, so Python's comes first. Mono and Gecko are not needed.
    libraries = "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe=d"
    run = functools.partial(run_in, WINEPREFIX=str(folder / "wine"), WINEDEBUG="-all", WINEDLLOVERRIDES=libraries)
    run(folder, "wine", "winecfg", "-v", "win10")
    yield lambda where, *arguments: run(where, "wine", root / "python.exe", *arguments)
    run(folder, "wineserver", "--wait")


@needs("micromamba", "wine")
def test_the_runtime_acts_logs_and_learns_on_windows(windows, tmp_path):
    windows(tmp_path, on_device.__file__)
    on_device.check(tmp_path, tmp_path / "here")


@needs("micromamba", "wine")
def test_on_windows_a_file_is_replaced_once_its_reader_has_closed_it(windows, tmp_path):
    (tmp_path / "a").write_text("older")
    windows(tmp_path, "-c", REPLACING)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["newer"]


@needs("micromamba", "wine")
def test_a_run_on_windows_leaves_files_that_open_here(windows, tmp_path):
    windows(tmp_path, "-m", "tfrl", "train", "ppo", "CartPole-v1", "--steps", "2048", "--out", "run")
    names = ["agent.keras", "curve.png", "history.csv", "policy.tflite", "saved_model", "settings.toml"]
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == names
    assert_exports_act_like_the_agent(tmp_path / "run")


@needs("micromamba", "wine")
def test_backups_work_on_windows(windows):
    windows(on_device.ROOT, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/callbacks/test_backup.py")


@needs("micromamba")
def test_the_newest_python_trains_with_the_newest_versions_on_both_backends(tmp_path):
    """Python 3.11 gets neither the newest NumPy nor the newest JAX."""
    python = make_python(tmp_path, "python=3.13") / "bin" / "python"
    run_in(tmp_path, *UV, f"--python={python}", f"tfrl[gymnax] @ {URL}")
    for backend, env in ("tensorflow", "CartPole-v1"), ("jax", "gymnax:CartPole-v1"):
        command = "-m", "tfrl", "train", "ppo", env, "--steps", "2048", "--out", backend
        run_in(tmp_path, python, *command, KERAS_BACKEND=backend)
        assert_exports_act_like_the_agent(tmp_path / backend, env)
