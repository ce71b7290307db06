"""Exchange rules (symbols, calendars, price limits, costs), and the bar cleaning and merging that depend on them."""
