"""A client for one Kubernetes API server. The official library supplies its credentials and its connections."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import urllib3

CONNECT_SECONDS, READ_SECONDS = 5, 30
CONNECTIONS = 16
NO_SERVER = ""

Query = Mapping[str, str | int]


class KubernetesError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 if no answer came


class _StatusBody(msgspec.Struct):
    message: str


class KubernetesClient:
    """Each call raises KubernetesError on a failure.

    With no kubeconfig, the client uses the pod's service account. It has no default server, and follows no redirect.
    """

    def __init__(self, kubeconfig: Path | None, context: str | None = None) -> None:
        try:
            from kubernetes import client, config
        except ImportError:
            raise KubernetesError("The Kubernetes client is missing. Install firstfault[kubernetes].") from None
        settings = client.Configuration()
        # Only a kubeconfig may name a proxy: the environment's would get the credentials of a plain-HTTP server.
        settings.host, settings.proxy, settings.connection_pool_maxsize = NO_SERVER, None, CONNECTIONS
        try:
            if kubeconfig:
                config.load_kube_config(str(kubeconfig), context, client_configuration=settings, persist_config=False)
            else:
                config.load_incluster_config(client_configuration=settings)
            self._pool = client.ApiClient(settings).rest_client.pool_manager
        except Exception as error:
            # A parser's own message would quote the file, which holds credentials.
            cause = str(error) if isinstance(error, config.ConfigException) else "It is not a valid kubeconfig."
            raise KubernetesError(f"Cannot use {kubeconfig or 'the service account'}: {cause}") from None
        self._settings, self.url = settings, str(settings.host).rstrip("/")
        if not self.url.startswith(("https://", "http://")):
            raise KubernetesError(f"{kubeconfig} names no server that starts with https://.")

    def get(self, path: str, query: Query) -> bytes:
        with self._request("GET", f"{path}?{urlencode(query)}") as response:
            return response.read()

    def watch(self, path: str, query: Query, seconds: int) -> Iterator[bytes]:
        address = f"{path}?{urlencode({**query, 'watch': 'true', 'timeoutSeconds': seconds})}"
        with self._request("GET", address, seconds=seconds + READ_SECONDS) as response:
            yield from response

    def patch(self, path: str, change: object) -> None:
        with self._request("PATCH", path, msgspec.json.encode(change)) as response:
            response.read()

    @contextmanager
    def _request(
        self, method: str, address: str, body: bytes | None = None, seconds: int = READ_SECONDS
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        # Asking for the credentials each time lets the library renew an expired token.
        credentials = {scheme["key"]: scheme["value"] for scheme in self._settings.auth_settings().values()}
        headers = {"User-Agent": "firstfault", "Content-Type": "application/merge-patch+json", **credentials}
        try:
            response = self._pool.request(
                method,
                self.url + address,
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            try:
                if not 200 <= response.status < 300:
                    raise _error_from(response)
                yield response
            except BaseException:
                response.close()
                raise
            finally:
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise KubernetesError(f"Cannot reach {self.url}: {error}") from error


def _error_from(response: urllib3.BaseHTTPResponse) -> KubernetesError:
    cause = response.reason or ""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        cause = msgspec.json.decode(response.read(2**16), type=_StatusBody).message
    return KubernetesError(f"Kubernetes answered {response.status}: {cause[:500].rstrip('.')}.", response.status)
