"""The exchanges' maximum share count per order."""

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.boards import CHINEXT, STAR, UNLIMITED, Board

# The maxima for market orders, which are at most those for limit orders, so an order is valid as either type.
_MAX_ORDER_SHARES_BY_BOARD = {STAR: 50_000, CHINEXT: 150_000}
_DEFAULT_MAX_ORDER_SHARES = 1_000_000
_MAX_ORDERS_PER_STOCK = 1000


def split_order(share_count: int, board: Board) -> list[int]:
    """Return order sizes that sum to `share_count`, each within the board's limits. An odd lot is last."""
    max_shares = _MAX_ORDER_SHARES_BY_BOARD.get(board, _DEFAULT_MAX_ORDER_SHARES)
    if board is UNLIMITED or share_count <= max_shares:
        return [share_count]
    if share_count > max_shares * _MAX_ORDERS_PER_STOCK:
        raise InvalidInputError(
            Message(
                "A trade of {shares:,} shares needs more than {count} orders. Check --cash and the share counts.",
                shares=share_count,
                count=_MAX_ORDERS_PER_STOCK,
            )
        )
    sizes = [min(max_shares, share_count - offset) for offset in range(0, share_count, max_shares)]
    if sizes[-1] < board.min_order_shares:
        sizes[-2] -= board.min_order_shares
        sizes[-1] += board.min_order_shares
    return sizes
