"""A loopback HTTP server that records webhook notifications."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SHUTDOWN_POLL_SECONDS = 0.02


@contextmanager
def start_webhook_server():
    """Yield the webhook's URL and a list that receives each request's JSON body, with its URL path under "path"."""
    notifications = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            notifications.append({"path": self.path} | json.loads(body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            """Suppress the access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook?key=k", notifications
        finally:
            server.shutdown()
