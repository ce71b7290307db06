"""One function for each command. Each returns a typed result, which `serialization` converts to a dictionary."""

import morrow.environment  # noqa: F401 - must run before any library is imported
