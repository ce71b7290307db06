"""The workspace on disk: settings, study state, bars, the ledger and caches. docs/formats.md describes the formats."""
