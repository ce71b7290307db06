"""The simulated equity, compared with an independent replay of the trades."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from morrow.components.domain.settings import StudyOptions
from morrow.components.features.panel import Panel
from morrow.components.market.cleaning import clean
from morrow.components.portfolio.simulation import simulate_portfolio
from tests.support import synthetic
from tests.support.equity_replay import (
    INITIAL_CASH,
    ReferenceAccount,
    generate_market,
    get_bar_columns,
)


@hypothesis_settings(max_examples=12)
@given(seed=st.integers(0, 2**32), holdings=st.integers(2, 7), rebalance_every=st.sampled_from([1, 5, 20]))
def test_daily_equity_equals_the_replayed_trades(seed, holdings, rebalance_every):
    market = generate_market(seed)
    bars, _ = clean(synthetic.to_bars_table(get_bar_columns(market)))
    panel = Panel(bars)
    options = StudyOptions(holdings=holdings, rebalance_every=rebalance_every, cash=INITIAL_CASH)
    simulation = simulate_portfolio(panel, np.arange(len(panel)), market["score"].to_numpy(), options)
    assert simulation.equity == pytest.approx(ReferenceAccount().replay_trades(market, simulation.trades), rel=1e-9)
