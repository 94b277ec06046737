"""The daemon: takes frames and publishes them until it is told to stop."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import structlog

from spid.bundles.loading import is_task
from spid.camera.camera import Camera
from spid.client.wire import Frame
from spid.core.addresses import control_address, own_endpoint, predictions_endpoint
from spid.core.config import Config, with_options
from spid.core.errors import CaptureError, InputError, SpidError
from spid.policies.base import Policy
from spid.service.access import refuse_shared_secrets
from spid.service.commands import Change, Commands
from spid.service.control import control_server
from spid.service.health import Health
from spid.service.pausing import StoredPause
from spid.service.publisher import Publisher
from spid.service.reloading import Settings, check_reload
from spid.service.serving import in_thread
from spid.service.system import Notifier
from spid_drivers.devices import Vendors, with_dmd_format

_WAKE_S = 0.05

log = structlog.get_logger()


class FrameHooks:
    """What a simulated rig does around each frame. Real hardware has no scene to arrange, and none to show.

    Attributes:
        policy: As for `Camera`.
    """

    policy: Callable[[Any], Policy[Any]] | None = None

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

    starting -> running <-> recovering; any of them -> paused -> starting. The watchdog is fed only by the loop.

    Args:
        config: The configuration to start with.
        vendors: The libraries beneath the drivers.
        reread: Gives the configuration again, for a reload.
        hooks: Told of each frame.
        store_pause: Whether a pause is kept in the state folder, and so outlasts the process.
    """

    def __init__(
        self,
        config: Config,
        vendors: Vendors,
        reread: Callable[[], Config],
        hooks: FrameHooks,
        store_pause: bool = False,
    ) -> None:
        if config.paper.fresh:
            raise InputError("fresh patterns add up to a picture of a face, so the daemon has none; unset paper.fresh")
        refuse_shared_secrets(config)
        config = with_dmd_format(config, vendors.alp)
        self._settings = Settings.of(config)
        if config.curve and self._settings.keys and not self._settings.keys.clients:
            raise InputError(f"{config.curve.clients} holds no .key file; copy each client's public key there")
        self.endpoint = config.endpoint or own_endpoint()
        self._predictions = predictions_endpoint(self.endpoint) if is_task(config.model) else None
        self.health = Health()
        self.page: str | None = None
        self.on_ready: Callable[[], object] = lambda: None
        self._vendors = vendors
        self._reread = reread
        self._hooks = hooks
        self._notifier = Notifier()
        self._stored_pause = StoredPause(self.endpoint) if store_pause else None
        self._commands = Commands(self.health, self._stored_pause, self._reread_and_check)
        self.submit = self._commands.submit
        self._stopping = False
        self._camera: Camera | None = None
        self._developing: Future[None] | None = None
        self._withdraw_from_web: Callable[[], object] = lambda: None

    def stop(self) -> None:
        """Have `run` return soon, with the DMD dark."""
        self._stopping = True

    def run(self, frames: int | None = None) -> None:
        """Serve until `stop`, or until so many frames are published."""
        with ExitStack() as stack, suppress(_InterruptedError):
            self._open_sockets(stack)
            stack.callback(self._end)
            camera = Camera(self._settings.config, self._vendors, self._on_progress, self._hooks.policy)
            self._camera = stack.enter_context(camera)
            stack.callback(self._notifier.send, "STOPPING=1")
            publishing = stack.enter_context(ThreadPoolExecutor(1, "spid-publishing"))
            publishing.submit(self._describe, camera).result()  # which also starts its thread
            log.info("ready", **self.health.facts)
            if self.health.state == "paused":
                log.warning("still paused; `spid resume` starts the camera")
            else:
                self.health.starting(camera.devices.clock.now(), camera.devices.display_s)
            self._notifier.send("READY=1", f"STATUS={self.health.state}")
            self.on_ready()
            while self.health.frames != frames:
                self._attend(camera)
                self._take(camera, publishing)
                if frames and self.health.frames + 1 >= frames:
                    self._wait_for_publishing(camera)
        log.info("stopped")

    def _open_sockets(self, stack: ExitStack) -> None:
        config, keys = self._settings.config, self._settings.keys
        self._publisher = stack.enter_context(closing(Publisher(self.endpoint, keys)))
        if self._predictions:  # the frames' socket stays bound and silent, so that no other daemon takes it
            self._publisher = stack.enter_context(closing(Publisher(self._predictions, keys)))
        if self._stored_pause and self._stored_pause.is_set():
            self.health.state = "paused"
        address = control_address(self.endpoint, serving=True)
        stack.enter_context(in_thread("spid-control", control_server(address, self.submit)))
        if config.web.port is not None:
            from spid.service.web import web_server  # slow to import, and usually off

            server = web_server(config.web, self.health, self._hooks.explanation)
            self.page, self._withdraw_from_web = stack.enter_context(in_thread("spid-web", server))

    def _end(self) -> None:
        self.health.state = "stopped"
        self._commands.close()

    def _take(self, camera: Camera, publishing: ThreadPoolExecutor) -> None:
        """Measure a frame, and leave it to be developed and published while the next is measured."""
        self._hooks.before_frame()
        try:
            try:
                develop = camera.expose()
            finally:
                self._describe(camera)
                self._wait_for_publishing(camera)
        except _InterruptedError:
            self.health.interrupted += 1
            return
        except CaptureError as error:
            self._drop(camera, error)
            return
        self._hooks.after_exposure(camera.seq - 1)
        self._developing = publishing.submit(
            self._publish, develop, camera.devices.clock.now(), camera.devices.display_s
        )

    def _publish(self, develop: Callable[[], Frame], now_s: float, display_s: float) -> None:
        frame, state = develop(), self.health.state
        if self._commands.waiting:  # it was measured under what the operator is changing
            self.health.interrupted += 1
            return
        self._publisher.send(frame)
        self.health.published(frame, now_s, display_s)
        if state == "recovering":
            log.info("recovered", seq=frame.header["seq"])
        if state != "running":
            self._notifier.send("STATUS=running")
        self._commands.reply_to_resumes()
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
        self._commands.reply_to_resumes()

    def _attend(self, camera: Camera) -> None:
        """Between frames, with the DMD dark: carry out commands, and wait while paused or resting."""
        clock = camera.devices.clock
        rested = clock.now() + camera.rest_s
        while not self._stopping:
            self._notifier.ping()
            if self._commands.waiting:
                self._wait_for_publishing(camera)
                self._commands.carry_out(partial(self._apply, camera))
            elif self.health.state == "paused":
                time.sleep(_WAKE_S)
            elif (left_s := rested - clock.now()) > 1e-6:
                clock.sleep(min(left_s, _WAKE_S))
            else:
                return
        raise _InterruptedError

    def _apply(self, camera: Camera, change: Change) -> SpidError | None:
        if isinstance(change, Settings):
            return self._reload(camera, change)
        if change == "pause":
            camera.halt()
            self._withdraw()
            self.health.state = "paused"
        elif self.health.state == "paused":
            self.health.starting(camera.devices.clock.now(), camera.devices.display_s)
        self._notifier.send(f"STATUS={self.health.state}")
        log.info(f"{change}d")
        return None

    def _reload(self, camera: Camera, settings: Settings) -> SpidError | None:
        try:
            self._check(settings)  # again, for the camera may be new, or an earlier reload may have come in between
        except SpidError as error:
            log.error("reload refused", reason=str(error))
            return error
        if settings != self._settings:
            self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            camera.change(settings.config)
            self._settings = settings
            self._withdraw()
            self._describe(camera)
            self._notifier.send("READY=1")
            log.info("reloaded")
        return None

    def _withdraw(self) -> None:
        """Take the frames so far out of every output."""
        self.health.frame = None
        self._publisher.hang_up(self._settings.keys)
        self._withdraw_from_web()

    def _check(self, settings: Settings) -> None:
        check_reload(self._settings, settings)
        if self._camera:
            self._camera.check(settings.config)

    def _reread_and_check(self) -> tuple[Settings, bool]:
        try:
            config = self._reread()
            dmd_format = config.dmd.format or self._settings.config.dmd.format
            self._check(settings := Settings.of(with_options(config, dmd={"format": dmd_format})))
        except SpidError as error:
            log.error("reload refused", reason=str(error))
            raise
        return settings, settings != self._settings

    def _on_progress(self) -> None:
        self._notifier.ping()
        self._commands.reply_to_resumes()
        spoilt = self._developing and self._developing.done() and self._developing.exception()
        if self._stopping or spoilt or (self._camera and self._commands.waiting):
            raise _InterruptedError

    def _describe(self, camera: Camera) -> None:
        config = self._settings.config
        self.health.facts = {
            "name": config.name,
            "endpoint": self.endpoint,
            "predictions_endpoint": self._predictions,
            "page": self.page,
            "rig": f"simulated ({config.rig})" if self._vendors.simulated else "real",
            "model": camera.bundle.name,
            "provider": camera.bundle.provider,
            "rate": config.rate,
            "size": config.size,
            "zones": len(config.privacy.zones),
            "strictness": config.privacy.strictness,
            "late_targets": camera.late_targets,
            "pattern_us": camera.devices.timing.pattern_us,
            "hardware_mask": camera.devices.dmd.has_mask,
            "temperatures_c": camera.devices.dmd.temperatures_c,
        }
