"""URLs, and the stores behind them."""
