"""What tfrl asks of Ray. `ray.init` is a mock here, so no Ray starts and nothing is contacted."""

import contextlib
import os
import types
from unittest import mock

import pytest
import ray
from ray._private import auto_init_hook, node, ray_constants, worker

from tfrl.envs.ray_cluster import connected
from tfrl.envs.ray_workers import WorkerPool

DASHBOARD = node.Node.start_api_server


def settings():
    return {
        "listens_beyond_loopback": ray_constants.ENABLE_RAY_CLUSTER,
        "children_listen_beyond_loopback": os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0",
        "reports_usage": os.environ.get("RAY_USAGE_STATS_ENABLED") != "0",
        "starts_dashboard": node.Node.start_api_server is DASHBOARD,
    }


@pytest.fixture
def fake(monkeypatch):
    """Notes each `ray.init`, with the settings and the runtime env that it would have had."""
    fake = types.SimpleNamespace(running=False, starts=[])

    def init(address=None, **options):
        runtime_env = worker._maybe_modify_runtime_env(None, False)
        fake.starts.append(types.SimpleNamespace(address=address, settings=settings(), runtime_env=runtime_env))
        fake.running = True

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: setattr(fake, "running", False))
    monkeypatch.setattr(ray, "is_initialized", lambda: fake.running)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    for name in "RAY_ADDRESS", "RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER":
        monkeypatch.delenv(name, raising=False)
    return fake


@pytest.mark.parametrize("address", [None, "", " ", "local"])
def test_every_local_cluster_is_on_loopback(fake, monkeypatch, address):
    if address is not None:
        monkeypatch.setenv("RAY_ADDRESS", address)
    before = settings(), dict(os.environ)
    with connected(2):
        (start,) = fake.starts
    assert (start.address, set(start.settings.values())) == ("local", {False})
    assert (settings(), dict(os.environ), fake.running) == (*before, False)


@pytest.mark.parametrize("address", ["auto", "head.invalid:6379", "ray://head.invalid:10001"])
def test_another_address_is_only_connected_to(fake, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with connected(2):
        assert [(start.address, start.settings) for start in fake.starts] == [(address, settings())]


@pytest.mark.parametrize("users_own", [False, True])
def test_ray_does_not_start_itself_after_a_shutdown_during_fit(fake, users_own):
    fake.running = users_own
    with connected(2):
        ray.shutdown()
        auto_init_hook.auto_init_ray()
        assert not fake.running
    assert auto_init_hook.enable_auto_connect


def test_overlapping_fits_share_a_ray_that_ends_with_the_last(fake):
    with contextlib.ExitStack() as first:
        first.enter_context(connected(1))
        with connected(1):
            first.close()
            assert fake.running
    assert (len(fake.starts), fake.running) == (1, False)


@pytest.mark.parametrize("address", ["local", "head.invalid:6379"])
@pytest.mark.parametrize("asked", [False, True])
def test_uv_run_uploads_the_folder_only_if_asked(fake, monkeypatch, tmp_path, address, asked):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr(
        "ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline", lambda: ["uv", "run", "train.py"]
    )
    if asked:
        monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    with connected(2):
        assert (fake.starts[0].runtime_env or {}).get("working_dir") == (str(tmp_path) if asked else None)
    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV


def cpus_asked_by_four_workers(cpus, labels, growth):
    """On a mock cluster that gains the next of `growth` CPUs at each sleep, if any are asked of it."""
    cluster, resources, growth = mock.Mock(), {"CPU": cpus}, iter(growth)
    cluster.cluster_resources.return_value, cluster.nodes.return_value = resources, [{"Labels": labels}]
    clock = [0]

    def sleep(seconds):
        clock[0] += seconds
        if cluster.util.placement_group.call_count > cluster.util.remove_placement_group.call_count:
            resources["CPU"] += next(growth, 0)

    with mock.patch("tfrl.envs.ray_cluster.time", sleep=sleep, monotonic=lambda: clock[0]):
        WorkerPool(cluster, 4, mock.Mock(num_envs=1), list)
    assert cluster.util.placement_group.call_count == cluster.util.remove_placement_group.call_count
    return cluster.remote.call_args.kwargs["num_cpus"], clock[0]


@pytest.mark.parametrize(("cpus", "labels"), [(0, {}), (1, {"ray.io/node-group": "head"})])
def test_a_cluster_that_is_scaling_up_is_waited_for(cpus, labels):
    with pytest.warns(UserWarning, match=f"has {cpus} CPUs so far"):
        assert cpus_asked_by_four_workers(cpus, labels, [0, 2, 0, 2]) == (1, 2)


def test_a_cluster_that_stops_growing_is_shared():
    with pytest.warns(UserWarning, match="Waiting up to"), pytest.warns(UserWarning, match="stayed at 2 CPUs"):
        assert cpus_asked_by_four_workers(0, {}, [2]) == (0.5, 300)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("cpus", "share"), [(2, 0.5), (8, 1)])
def test_a_fixed_cluster_is_used_at_once(cpus, share):
    assert cpus_asked_by_four_workers(cpus, {}, []) == (share, 0)
