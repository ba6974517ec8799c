"""The types of event. An id is a position in this list, so new types go at the end."""

EVENT_NAMES = [
    "__PAD__",
    "Mint",
    "Trade",
    "LargeTrade",
    "DeployerTrade",
    "SmartWalletTrade",
    "Transfer",
    "LargeTransfer",
    "PoolCreated",
    "LiquidityChange",
    "FeeCollected",
    "TokenBurn",
    "SupplyLock",
    "Migrated",
    "ChartSegment",
    "OnChainSnapshot",
    "HolderSnapshot",
    "ChainSnapshot",
    "LighthouseSnapshot",
    "TrendingToken",
    "BoostedToken",
    "DexBoostPaid",
    "DexProfileUpdated",
    "GlobalTrending",
    "AlphaGroupCall",
    "ChannelCall",
    "ExchangeListing",
    "Post",
    "Reply",
    "Repost",
    "QuotePost",
]

EVENT_TO_ID: dict[str, int] = {name: number for number, name in enumerate(EVENT_NAMES)}
ID_TO_EVENT: dict[int, str] = dict(enumerate(EVENT_NAMES))
