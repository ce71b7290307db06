"""The servers that morrow starts. They listen on loopback, reject cross-origin requests and exit with their parent."""

import morrow.environment  # noqa: F401 - must run before any library is imported
