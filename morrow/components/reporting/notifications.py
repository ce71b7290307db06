"""Sending notifications through Apprise."""

import logging
import os
import re
from typing import TYPE_CHECKING, Self
from urllib.parse import parse_qs, urlsplit

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.language import Language, select_language
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import NotificationEvent, Settings
from morrow.components.reporting.translation import Translator

if TYPE_CHECKING:
    from apprise import Apprise

log = logging.getLogger(__name__)
_TITLE_SEPARATOR_BYTES = 8  # reserved for a service that sends the title and the body in one field


def convert_to_apprise_url(url: str) -> str:
    """Convert a webhook URL, as its service displays it, to an Apprise URL. An Apprise URL is returned unchanged."""
    parts = urlsplit(url)
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    if parts.hostname == "qyapi.weixin.qq.com":
        return f"wecombot://{query.get('key', '')}"
    if parts.hostname == "oapi.dingtalk.com":
        secret_prefix = f"{query['secret']}@" if "secret" in query else ""
        return f"dingtalk://{secret_prefix}{query.get('access_token', '')}"
    if parts.hostname == "open.feishu.cn":
        return f"feishu://{parts.path.rpartition('/')[2]}"
    if parts.scheme not in ("http", "https"):
        return url
    # Apprise forwards only the query parameters whose names start with a dash.
    forwarded_query = re.sub(r"(^|&)(?=\w)", r"\1-", parts.query)
    return "json" + parts._replace(query=forwarded_query).geturl().removeprefix("http")


def join_within_limit(parts: list[str], max_bytes: int) -> str:
    """Join as many whole `parts` as fit in `max_bytes` of UTF-8, one per line, so that no number is truncated.

    Only a first part that exceeds the limit by itself is cut. WeCom rejects a message of over 2,048 bytes.
    """
    text = "\n".join(parts)
    while len(text.encode()) > max_bytes and len(parts) > 1:
        parts = parts[:-1]
        text = "\n".join([*parts, "…"])
    return text.encode()[:max_bytes].decode(errors="ignore")


def _create_targets(urls: list[str]) -> "Apprise":
    import apprise

    logging.getLogger("apprise").disabled = True  # its log records include the URLs, which contain secrets
    targets = apprise.Apprise()
    for number, url in enumerate(urls, 1):
        if not targets.add(convert_to_apprise_url(url)):
            raise InvalidInputError(
                Message(
                    "Address {number} under [notify] or in MORROW_NOTIFY is not a webhook or an Apprise URL such as "
                    "mailtos://. Correct or remove it.",
                    number=number,
                )
            )
    return targets


class Notifier:
    """Sends the events that `[notify]` enables to its URLs and to those in MORROW_NOTIFY."""

    def __init__(self, settings: Settings, language: Language) -> None:
        urls = [*settings.notify.urls, *os.environ.get("MORROW_NOTIFY", "").split()]
        self._targets = _create_targets(urls) if urls else None
        self._events = settings.notify.events
        self._translate = Translator(language)

    @classmethod
    def from_environment(cls) -> Self:
        """Create a notifier from MORROW_NOTIFY alone, for when morrow.toml cannot be read."""
        return cls(Settings(), select_language(None))

    def send_notification(self, event: NotificationEvent, title: str, body: str) -> None:
        """Translate and send a notification. A body that is too long is cut between lines."""
        if self._targets:
            self.send_parts(event, title, self._translate(body).splitlines())

    def send_parts(self, event: NotificationEvent, title: str, parts: list[str]) -> None:
        """Translate and send `title` and as many of `parts` as each service accepts. A failed delivery is logged."""
        if not self._targets or event not in self._events:
            return
        import apprise

        title = f"morrow: {self._translate(title)}"
        parts = list(map(self._translate, parts))
        for target in self._targets:
            body = join_within_limit(parts, target.body_maxlen - len(title.encode()) - _TITLE_SEPARATOR_BYTES)
            if not apprise.Apprise(target).notify(body, title, body_format="text"):
                log.warning("The notification %r could not be delivered to every address.", title)
