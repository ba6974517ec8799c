"""What batchlens runs: the dataset and the collator, built as training builds them."""

from typing import Any

import torch
from collator import EventCollator
from dataset import EventDataset
from fetcher import EventFetcher
from torch.utils.data import DataLoader
from vocabulary import EVENT_TO_ID


def pipeline(
    clickhouse_client: Any,
    neo4j_driver: Any,
    cache_dir: str = "data/cache",
    max_seq_len: int = 16000,
) -> DataLoader[dict[str, Any]]:
    fetcher = EventFetcher(clickhouse_client, neo4j_driver)
    dataset = EventDataset(fetcher, cache_dir, max_seq_len=max_seq_len)
    collator = EventCollator(EVENT_TO_ID, "cpu", torch.float32, max_seq_len)
    return DataLoader(dataset, batch_size=4, collate_fn=collator)
