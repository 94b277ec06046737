"""The DAQ driver, through the real `nidaqmx` package, locally and behind a gRPC server."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import grpc
import nidaqmx
import numpy as np
import pytest
import trustme
from helpers import coarse_pixels, offline_camera, psnr, still
from nidaqmx._stubs import nidaqmx_pb2, nidaqmx_pb2_grpc
from nidaqmx.errors import DaqError

from spid.camera.camera import Camera
from spid.core.clock import VirtualClock
from spid.core.config import Remote, load_config
from spid.core.errors import CaptureError, InputError
from spid.core.rig import Library
from spid.sim.simulator import Simulator
from spid_drivers.calibration import Timing
from spid_drivers.devices import Devices, make_daq
from spid_drivers.remote import remote_options


def simulate(**settings):
    return Simulator(load_config(**settings), VirtualClock())


@pytest.mark.parametrize(("series", "burst", "tasks"), [("x", "retrigger", 1), ("m", "counter", 2)])
@pytest.mark.parametrize("white_v", [4, -4])
def test_both_series_average_bursts_of_either_polarity(stand_in, series, burst, tasks, white_v):
    with offline_camera(stand_in, "lab", rate=0.085, simulation={"daq_series": series, "white_v": white_v}) as rig:
        rig.show_scene(still(pixels := coarse_pixels()))
        frame = rig.take()
        assert (rig.camera.devices.daq.abilities.burst, len(rig.simulator.daqmx.tasks)) == (burst, tasks)
        assert rig.camera.calibration.timing.samples > 1
    assert psnr(frame.image[~frame.mask], pixels[~frame.mask]) > 37


@pytest.mark.parametrize(
    ("settings", "timing", "words"),
    [
        ({"synch": "PFI99"}, {}, "no such terminal"),
        ({"grey": "ai77"}, {}, "no such input"),
        ({"device": "Dev9"}, {}, "lists Dev1; set daq.device"),
        ({}, {"samples": 8, "interval_us": 1}, "-200077"),
    ],
)
def test_what_the_device_cannot_do_is_explained(settings, timing, words):
    daq = make_daq(load_config(daq=settings), simulate().daqmx)
    usual = {"pattern_us": 44, "delay_us": 28, "samples": 1, "interval_us": 4, "range_v": 5}
    with pytest.raises(CaptureError, match=words):  # noqa: PT012
        daq.connect()
        daq.start(Timing(**usual | timing))
    daq.close()


def test_a_device_without_a_convert_clock_reads_its_inputs_at_once(stand_in):
    with offline_camera(stand_in, "lab", rate=0.085, colour=True, simulation={"daq_series": "s"}) as rig:
        rig.show_scene(still(pixels := coarse_pixels(), colour=True))
        frame = rig.take()
        assert rig.camera.devices.daq.scan_us == 4
    assert psnr(frame.image[~frame.mask], pixels[~frame.mask, None]) > 37


def test_a_replugged_device_is_used_though_it_no_longer_tells_its_rates(stand_in):
    with offline_camera(stand_in, rate=0.03) as rig:
        rig.simulator.inject("unplug-daq", for_s=0.5)
        assert rig.take().header["seq"] > 0
        device = nidaqmx.system.System.remote(rig.simulator.daqmx).devices["Dev1"]
        with pytest.raises(DaqError):
            _ = device.ai_max_single_chan_rate


def test_a_device_in_use_is_not_taken_over():
    with offline_camera() as rig, pytest.raises(CaptureError, match="another program holds the DAQ"):
        make_daq(rig.camera.config, rig.simulator.daqmx).connect()


def test_the_simulator_stands_in_only_where_it_is_asked_for(mocker):
    simulate()
    vendor = mocker.patch("spid.sim.daqmx._select_vendor_interpreter")
    assert nidaqmx.system.System.local()._interpreter is vendor.return_value


class Bridge:
    """NI's gRPC service over the simulated driver. A task outlives its client, and a name in use attaches to it."""

    def __init__(self, driver):
        self._driver = driver
        self.is_cut = False

    def _create_task(self, name):
        old = [handle for handle, task in self._driver.tasks.items() if task.name == name]
        return {"task": {"name": str((old or self._driver.create_task(name))[0])}, "new_session_initialized": not old}

    def __getattr__(self, rpc):
        def serve(request, context):
            if self.is_cut:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the network is down")
            fields = [f.name for f in request.DESCRIPTOR.fields if not f.containing_oneof or request.HasField(f.name)]
            values = [int(request.task.name) if name == "task" else getattr(request, name) for name in fields]
            reply = getattr(nidaqmx_pb2, f"{rpc}Response")
            name = re.sub("(?<=[a-z])(?=[A-Z])|(?<=AI|CO)", "_", rpc.replace("UInt", "Uint")).lower()
            try:
                if rpc == "CreateTask":
                    return reply(**self._create_task(request.session_name))
                if rpc == "GetSystemInfoAttributeUInt32":  # the driver's version
                    return reply(value=24)
                if rpc == "CfgSampClkTiming":
                    values[1:3] = request.rate, request.source
                if rpc == "ReadAnalogF64":
                    volts, count = self._driver.read_analog_f64(*values[:4], np.empty(request.array_size_in_samps))
                    return reply(read_array=volts, samps_per_chan_read=count)
                value = getattr(self._driver, name)(*values)
            except DaqError as error:
                context.set_trailing_metadata([("ni-error", str(error.error_code))])
                context.abort(grpc.StatusCode.UNKNOWN, str(error))
            return reply() if value is None else reply(value=value)

        return serve


@contextmanager
def device_server(bridge, credentials=None):
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        nidaqmx_pb2_grpc.add_NiDAQmxServicer_to_server(bridge, server)
        port = (
            server.add_secure_port("127.0.0.1:0", credentials)
            if credentials
            else server.add_insecure_port("127.0.0.1:0")
        )
        server.start()
        yield port
        server.stop(0).wait()


@contextmanager
def served(simulator):
    """The server's bridge, and the simulator's vendors with the DAQ behind it."""
    with device_server(bridge := Bridge(simulator.daqmx)) as port:
        options = remote_options(Remote(host="127.0.0.1", port=port))
        with options.grpc_channel:
            yield bridge, replace(simulator.vendors, daq_options=options)


def issue(folder, authority, name):
    certificate = authority.issue_cert(name)
    files = {
        "authority": authority.cert_pem,
        "certificate": certificate.cert_chain_pems[0],
        "key": certificate.private_key_pem,
    }
    for role, blob in files.items():
        blob.write_to_path(folder / f"{name}-{role}.pem")
    return {role: folder / f"{name}-{role}.pem" for role in files}


def test_a_frame_from_a_daq_behind_mutual_tls(tmp_path, stand_in):
    authority, simulator = trustme.CA(), simulate(model=stand_in, rig="lab", rate=0.085, simulation={"daq_series": "m"})
    own = {role: path.read_bytes() for role, path in issue(tmp_path, authority, "127.0.0.1").items()}
    credentials = grpc.ssl_server_credentials(
        [(own["key"], own["certificate"])], own["authority"], require_client_auth=True
    )
    with device_server(Bridge(simulator.daqmx), credentials) as port:
        files = issue(tmp_path, authority, "camera.test")
        options = remote_options(Remote(host="127.0.0.1", port=port, **files))
        with options.grpc_channel, Camera(simulator.config, replace(simulator.vendors, daq_options=options)) as camera:
            simulator.show_scene(still(pixels := coarse_pixels()))
            simulator.inject("overrun", after_s=0.1)
            with pytest.raises(CaptureError, match="overran"):
                camera.take()
            frame = camera.take()
        assert psnr(frame.image[~frame.mask], pixels[~frame.mask]) > 37

        strange = issue(tmp_path, trustme.CA(), "stranger.test") | {"authority": files["authority"]}
        options = remote_options(Remote(host="127.0.0.1", port=port, **strange))
        with options.grpc_channel, pytest.raises(CaptureError, match="cannot be reached"):
            make_daq(simulator.config, options).connect()


def test_plain_grpc_is_only_for_loopback():
    with served(simulate()) as (_, vendors):
        (daq := make_daq(load_config(), vendors.daq_options)).connect()
        assert daq.abilities.burst == "retrigger"
    with pytest.raises(InputError, match="mutual TLS"):
        load_config(daq={"remote": {"host": "daq.example"}})


BURSTS = {"rig": "lab", "rate": 0.03, "simulation": {"daq_series": "m"}}  # an input task and a counter's


def test_a_network_cut_leaves_no_task_that_holds_the_daq(stand_in):
    simulator = simulate(model=stand_in, **BURSTS)
    with served(simulator) as (bridge, vendors), Camera(simulator.config, vendors) as camera:
        bridge.is_cut = True
        for _ in range(2):  # the second fails to clear the tasks
            with pytest.raises(CaptureError, match="cannot be reached"):
                camera.take()
        bridge.is_cut = False
        assert camera.take().header["seq"] == 2
    assert simulator.daqmx.tasks == {}


def test_the_tasks_of_a_killed_camera_are_cleared_by_the_next(stand_in):
    simulator = simulate(model=stand_in, **BURSTS)
    with served(simulator) as (_, vendors):
        Camera(simulator.config, vendors).devices.dmd.close()  # as the end of its process would
        assert len(simulator.daqmx.tasks) == 2
        with Camera(simulator.config, vendors) as camera:
            assert camera.take().header["seq"] == 0
    assert simulator.daqmx.tasks == {}


def test_connecting_clears_no_task_of_a_camera_that_runs(stand_in, mocker):
    simulator = simulate(model=stand_in, rig="ideal", rate=0.03)
    with served(simulator) as (_, vendors), Camera(simulator.config, vendors) as camera:
        tasks = dict(simulator.daqmx.tasks)
        with pytest.raises(CaptureError, match="holds the DAQ"):  # as `spid doctor` asks
            make_daq(simulator.config, vendors.daq_options).connect()
        with pytest.raises(CaptureError, match="NOT_READY"):  # a second camera on the same DMD
            Devices(vendors, simulator.config, Library()).connect()
        mocker.patch("spid.sim.alp.SERIAL", 7002)
        with pytest.raises(CaptureError, match="holds the DAQ"):  # and one on another
            Devices(replace(vendors, alp=simulate().alp), simulator.config, Library()).connect()
        assert simulator.daqmx.tasks.keys() == tasks.keys()
        assert camera.take().header["seq"] == 0


def test_connecting_clears_no_task_on_another_device():
    simulator = simulate(daq={"device": "Dev2"})
    with served(simulator) as (_, vendors):
        (second := make_daq(simulator.config, vendors.daq_options)).connect()
        second.start(Timing(pattern_us=44, delay_us=28, samples=1, interval_us=4, range_v=5))
        (handle,), simulator.daqmx._name = simulator.daqmx.tasks, "Dev1"
        with pytest.raises(CaptureError, match="holds the DAQ"):  # the simulated driver has one converter
            make_daq(load_config(), vendors.daq_options).connect()
        assert simulator.daqmx.tasks[handle].running
