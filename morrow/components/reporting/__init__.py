"""Pages, tables, notifications and translation. No other component imports this package."""
