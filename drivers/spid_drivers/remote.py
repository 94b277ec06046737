"""The link to NI's gRPC device server."""

from nidaqmx import GrpcSessionOptions

from spid.core.config import Remote
from spid.core.errors import InputError


def remote_options(remote: Remote | None) -> GrpcSessionOptions | None:
    """Options under which `nidaqmx` reaches the server, if any. `Remote` admits only mutual TLS and loopback."""
    if not remote:
        return None
    try:
        import grpc
    except ImportError:
        raise InputError('[daq.remote] needs the "grpc" extra; install spid with it') from None
    target = f"[{remote.host}]:{remote.port}" if ":" in remote.host else f"{remote.host}:{remote.port}"
    # A proxy from the environment would carry the readings off the machine.
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 2000)]
    options += [("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 5_000)]
    if remote.authority and remote.key and remote.certificate:
        try:
            files = [path.read_bytes() for path in (remote.authority, remote.key, remote.certificate)]
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; check the paths in [daq.remote]") from None
        return GrpcSessionOptions(grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), options), "")
    return GrpcSessionOptions(grpc.insecure_channel(target, options), "")
