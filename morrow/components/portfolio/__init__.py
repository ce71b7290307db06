"""Portfolio simulation under A-share rules: a strategy generates orders, and a broker fills those that are executable.

Orders are generated at the close of day t, and filled at the close or open of day t+1. There is one trading time per
day, so a purchase is sold a day later at the earliest, as the T+1 rule requires.
"""
