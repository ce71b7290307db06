"""Publishing: forecast batches, their cache, ledger writes and order lists."""
