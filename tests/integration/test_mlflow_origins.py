"""infra/mlflow-server.sh, given the Host and Origin headers that a TLS proxy forwards."""

import secrets

import pytest

from tests.support.cluster import (
    INFRA_DIRECTORY,
    build_basic_authorization,
    build_search_path,
    start_postgres,
    wait_until_healthy,
)
from tests.support.commands import find_free_port, send_http_request, start_process


@pytest.mark.long
def test_post_is_accepted_only_from_the_https_origin_of_an_allowed_host(tmp_path):
    log_path = tmp_path / "log"
    port = find_free_port()
    password = secrets.token_hex(12)
    authorization = build_basic_authorization(f"morrow:{password}")

    def post_search(origin):
        url = f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/experiments/search"
        headers = {"Host": "mlflow.example.com", "Origin": origin, "Authorization": authorization}
        return send_http_request(url, {"max_results": 1}, **headers)[0]

    with start_postgres(log_path) as database_address:
        environment = {
            "PATH": build_search_path(),
            "MORROW_DATABASE": database_address,
            "MLFLOW_TRACKING_USERNAME": "morrow",
            "MLFLOW_TRACKING_PASSWORD": password,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(12),
            "MLFLOW_SERVER_ALLOWED_HOSTS": "mlflow:5000,*.example.org, mlflow.example.com",
            "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": "",
        }
        command = [INFRA_DIRECTORY / "mlflow-server.sh", "127.0.0.1", port, tmp_path / "mlflow"]
        with start_process(command, log_path, environment, cwd=tmp_path):
            wait_until_healthy(f"http://127.0.0.1:{port}/health", log_path)
            assert post_search("https://mlflow.example.com") == 200
            assert post_search("http://mlflow.example.com") == 403
            assert post_search("https://other.example.org") == 403
