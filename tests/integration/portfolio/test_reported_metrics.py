"""The metrics of `morrow.backtest`, compared with an independent replay of its trades."""

import numpy as np
import pytest

from tests.support.equity_replay import (
    EVENT_PROBABILITIES,
    INITIAL_CASH,
    ReferenceAccount,
    generate_market,
    get_bar_columns,
)


def test_reported_return_and_drawdown_equal_the_replayed_trades(backtest_runner):
    market = generate_market(seed=2)
    scores = market[["symbol", "date", "score"]].dropna()
    output = backtest_runner.run_backtest(get_bar_columns(market), scores, holdings=6, cash=INITIAL_CASH)
    account = ReferenceAccount()
    equity = account.replay_trades(market, output.trades)
    assert set(+account.event_counts) == {*EVENT_PROBABILITIES, "delisting"}
    assert output.total_return == pytest.approx(equity[-1] / INITIAL_CASH - 1)
    assert output.portfolio["max_drawdown"] == pytest.approx((equity / np.maximum.accumulate(equity)).min() - 1)
