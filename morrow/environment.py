"""Sets the environment variables of third-party libraries. Import it first: they read the variables on import."""

import os

_TELEMETRY_OVERRIDES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "GX_ANALYTICS_ENABLED": "false",
}
_DEFAULTS = {
    "PREFECT_LOGGING_LEVEL": "CRITICAL",  # otherwise an input error logs a traceback for each task and flow it fails
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "OPENBLAS_NUM_THREADS": "1",  # morrow's thread pools already use all cores
}


def _exclude_loopback_from_proxy() -> None:
    """Add the loopback names to `no_proxy`, because a proxy cannot reach the servers that morrow starts."""
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if excluded_hosts == "*" or {"127.0.0.1", "localhost"} <= set(excluded_hosts.split(",")):
        return
    for name in "no_proxy", "NO_PROXY":
        os.environ[name] = f"127.0.0.1,localhost,{excluded_hosts}".rstrip(",")


def _normalize_socks_proxies() -> None:
    """Replace the scheme `socks://`, which httpx rejects, with `socks5://`."""
    for name, value in list(os.environ.items()):
        if name.lower().endswith("_proxy") and value.startswith("socks://"):
            os.environ[name] = value.replace("socks://", "socks5://")


def _configure_environment() -> None:
    os.environ.update(_TELEMETRY_OVERRIDES)
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    _exclude_loopback_from_proxy()
    _normalize_socks_proxies()


_configure_environment()
