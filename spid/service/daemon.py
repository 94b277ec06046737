"""The daemon: takes frames and publishes them until it is told to stop."""

import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress

import structlog

from spid.bundles.loading import is_task
from spid.camera.camera import Camera
from spid.client.wire import Frame
from spid.core.addresses import control_address, own_endpoint, predictions_endpoint
from spid.core.config import Config
from spid.core.errors import CaptureError, InputError, SpidError
from spid.service.control import Reply, control_server
from spid.service.health import Health
from spid.service.publisher import Publisher
from spid.service.reloading import check_reload
from spid.service.serving import in_thread
from spid.service.system import Notifier
from spid_drivers.devices import Vendors

_WAKE_S = 0.05

log = structlog.get_logger()


class FrameHooks:
    """What a simulated rig does around each frame. Real hardware has no scene to arrange, and none to show."""

    def before_frame(self) -> None:
        """Called before each attempt at a frame."""

    def after_exposure(self, seq: int) -> None:
        """Called once a frame is measured."""

    def after_frame(self, frame: Frame) -> None:
        """Called once a frame is published, on another thread."""

    def explanation(self, seq: int) -> dict[str, object] | None:
        """For the live page: how a frame came about."""
        return None


class _InterruptedError(Exception):
    """Unwinds a frame in progress, which halts the DMD."""


class Daemon:
    """`run` drives the camera on the calling thread. Other threads and signal handlers use `submit` and `stop`.

    starting -> running <-> recovering; running and recovering <-> paused. The watchdog is fed only by the loop.
    """

    def __init__(self, config: Config, vendors: Vendors, reread: Callable[[], Config], hooks: FrameHooks) -> None:
        if config.paper.fresh:
            raise InputError("fresh patterns add up to a picture of a face, so the daemon has none; unset paper.fresh")
        self.config = config
        self.endpoint = config.endpoint or own_endpoint()
        self._predictions = predictions_endpoint(self.endpoint) if is_task(config.model) else None
        self.health = Health()
        self.page: str | None = None
        self.on_ready: Callable[[], object] = lambda: None
        self._vendors = vendors
        self._reread = reread
        self._hooks = hooks
        self._notifier = Notifier()
        self._requests: queue.SimpleQueue[tuple[Config | bool, Future[Reply]]] = queue.SimpleQueue()
        self._stopping = False
        self._camera: Camera | None = None
        self._developing: Future[None] | None = None

    def stop(self) -> None:
        """Have `run` return soon, with the DMD dark."""
        self._stopping = True

    def submit(self, command: str) -> Future[Reply]:
        """Start a control command. Its result is the status once the command is in force.

        Raises:
            InputError: For a reload that is refused.
        """
        done: Future[Reply] = Future()
        done.set_running_or_notify_cancel()
        settled, paused = self._requests.empty(), self.health.state == "paused"
        if command == "reload" and (config := self._checked_config()) != self.config:
            self._requests.put((config, done))
        elif command in ("pause", "resume") and not (settled and paused == (command == "pause")):
            self._requests.put((command == "pause", done))
        else:
            done.set_result(self.health.status())
        return done

    def run(self, frames: int | None = None) -> None:
        """Serve until `stop`, or until so many frames are published."""
        with ExitStack() as stack, suppress(_InterruptedError):
            publisher = Publisher(self.endpoint, self.config.curve)
            stack.callback(publisher.close)
            if self._predictions:  # the frames' socket stays bound and silent, so that no other daemon takes it
                publisher = Publisher(self._predictions, self.config.curve)
                stack.callback(publisher.close)
            address = control_address(self.endpoint, serving=True)
            stack.enter_context(in_thread("spid-control", control_server(address, self.submit)))
            if self.config.web.port is not None:
                from spid.service.web import web_server  # slow to import, and usually off

                self.page = stack.enter_context(
                    in_thread("spid-web", web_server(self.config.web, self.health, self._hooks.explanation))
                )
            self._camera = camera = stack.enter_context(Camera(self.config, self._vendors, self._on_progress))
            stack.callback(self._notifier.send, "STOPPING=1")
            publishing = stack.enter_context(ThreadPoolExecutor(1, "spid-publishing"))
            publishing.submit(self._describe, camera).result()  # which also starts its thread
            self.health.resumed(camera.devices.clock.now(), camera.devices.display_s)
            log.info("ready", **self.health.facts)
            self._notifier.send("READY=1", "STATUS=running")
            self.on_ready()
            while self.health.frames != frames:
                self._attend(camera)
                self._take(camera, publisher, publishing)
                if frames and self.health.frames + 1 >= frames:
                    self._wait_for_publishing(camera)
        log.info("stopped")

    def _take(self, camera: Camera, publisher: Publisher, publishing: ThreadPoolExecutor) -> None:
        """Measure a frame, and leave it to be developed and published while the next is measured."""
        self._hooks.before_frame()
        try:
            try:
                develop = camera.expose()
            finally:
                self._describe(camera)
                self._wait_for_publishing(camera)
        except _InterruptedError:
            return
        except CaptureError as error:
            self._drop(camera, error)
            return
        self._hooks.after_exposure(camera.seq - 1)
        self._developing = publishing.submit(
            self._publish, develop, publisher, camera.devices.clock.now(), camera.devices.display_s
        )

    def _publish(self, develop: Callable[[], Frame], publisher: Publisher, now_s: float, display_s: float) -> None:
        publisher.send(frame := develop())
        if self.health.state == "recovering":
            log.info("recovered", seq=frame.header["seq"])
            self._notifier.send("STATUS=running")
        self.health.published(frame, now_s, display_s)
        self._hooks.after_frame(frame)

    def _wait_for_publishing(self, camera: Camera) -> None:
        developing, self._developing = self._developing, None
        try:
            if developing:
                developing.result()
        except CaptureError as error:
            camera.halt()
            self._drop(camera, error)

    def _drop(self, camera: Camera, error: CaptureError) -> None:
        if camera.model_is_broken:
            raise error
        self.health.dropped(error)
        self._notifier.send(f"STATUS=recovering: {error}")

    def _attend(self, camera: Camera) -> None:
        """Between frames, with the DMD dark: carry out requests, and wait while paused or resting."""
        clock = camera.devices.clock
        rested = clock.now() + camera.rest_s
        while not self._stopping:
            self._notifier.ping()
            if not self._requests.empty():
                self._wait_for_publishing(camera)
                self._carry_out(camera, *self._requests.get())
            elif self.health.state == "paused":
                time.sleep(_WAKE_S)
            elif (left_s := rested - clock.now()) > 1e-6:
                clock.sleep(min(left_s, _WAKE_S))
            else:
                return
        raise _InterruptedError

    def _carry_out(self, camera: Camera, request: Config | bool, done: Future[Reply]) -> None:
        if isinstance(request, Config):
            try:
                check_reload(self.config, request)  # again, for an earlier reload may have come in between
            except SpidError as error:
                done.set_exception(error)
                return
            self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            camera.change(request)
            self.config = request
            self._describe(camera)
            self._notifier.send("READY=1")
            log.info("reloaded")
        else:
            if request:
                camera.halt()
                self.health.state = "paused"
            else:
                self.health.resumed(camera.devices.clock.now(), camera.devices.display_s)
            self._notifier.send(f"STATUS={self.health.state}")
            log.info("paused" if request else "resumed")
        done.set_result(self.health.status())

    def _checked_config(self) -> Config:
        try:
            config = self._reread()
            check_reload(self.config, config)
        except SpidError as error:
            log.error("reload refused", reason=str(error))
            raise
        return config

    def _on_progress(self) -> None:
        self._notifier.ping()
        spoilt = self._developing and self._developing.done() and self._developing.exception()
        if self._stopping or spoilt or (self._camera and not self._requests.empty()):
            raise _InterruptedError

    def _describe(self, camera: Camera) -> None:
        self.health.facts = {
            "name": self.config.name,
            "endpoint": self.endpoint,
            "predictions_endpoint": self._predictions,
            "page": self.page,
            "rig": f"simulated ({self.config.rig})" if self._vendors.simulated else "real",
            "model": camera.bundle.name,
            "provider": camera.bundle.provider,
            "rate": self.config.rate,
            "size": self.config.size,
            "zones": len(self.config.privacy.zones),
            "strictness": self.config.privacy.strictness,
            "late_targets": camera.late_targets,
            "pattern_us": camera.calibration.timing.pattern_us,
            "hardware_mask": camera.devices.dmd.has_mask,
            "temperatures_c": camera.devices.dmd.temperatures_c,
        }
