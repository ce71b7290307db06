"""Types that all packages share: errors, settings, table schemas and messages. It imports no other morrow package."""
