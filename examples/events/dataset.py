"""A token's events up to a cutoff, with the returns that followed. One file a sample."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import torch
from fetcher import EventFetcher
from torch.utils.data import Dataset

HORIZONS_SECONDS = (30, 60, 120, 240, 420)
QUANTILES = (0.1, 0.5, 0.9)
WALLET_KEYS = ("wallet_address", "destination_address", "original_author_address")
TOKEN_KEYS = ("token_address", "quote_token_address", "trending_address", "boosted_address")


def mentioned(events: Iterable[dict[str, Any]], keys: Sequence[str]) -> set[str]:
    return {event[key] for event in events for key in keys if key in event}


def targets(returns: Sequence[float | None], quantiles: Sequence[float]) -> dict[str, torch.Tensor]:
    """Each horizon's return, once for each quantile. One that is not known is masked."""
    repeated = [value for value in returns for _ in quantiles]
    return {
        "labels": torch.tensor([value or 0.0 for value in repeated]),
        "labels_mask": torch.tensor([float(value is not None) for value in repeated]),
    }


def _natural(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


class EventDataset(Dataset[dict[str, Any]]):
    def __init__(
        self,
        data_fetcher: EventFetcher,
        cache_dir: str | Path,
        horizons_seconds: Sequence[int] = HORIZONS_SECONDS,
        quantiles: Sequence[float] = QUANTILES,
        max_samples: int | None = None,
        max_seq_len: int = 16000,
    ) -> None:
        self.data_fetcher = data_fetcher
        self.cache_dir = Path(cache_dir)
        self.horizons_seconds = list(horizons_seconds)
        self.quantiles = list(quantiles)
        self.max_seq_len = max_seq_len
        self.files = sorted(self.cache_dir.glob("*.pt"), key=_natural)[:max_samples]
        if not self.files:
            raise FileNotFoundError(
                f"No cached samples in {self.cache_dir}. Run `python make_cache.py {cache_dir}`."
            )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {**self._load(self.files[index]), "sample_idx": index}

    def sample_at(self, token_address: str, t_cutoff: datetime) -> dict[str, Any]:
        """Any token at any moment. The databases are asked once, and the answer is cached."""
        path = self.cache_dir / f"token_{token_address}_{t_cutoff.timestamp()}.pt"
        if not path.exists():
            torch.save(self._fetch(token_address, t_cutoff), path)
        return self._load(path)

    def _load(self, path: Path) -> dict[str, Any]:
        # Datetimes and Decimals are not among the types that `weights_only` allows.
        sample: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=False)
        return sample

    def _fetch(self, token_address: str, t_cutoff: datetime) -> dict[str, Any]:
        fetcher = self.data_fetcher
        events = fetcher.events(token_address, t_cutoff, self.max_seq_len)
        start, *later = (
            fetcher.price(token_address, t_cutoff + timedelta(seconds=seconds))
            for seconds in (0, *self.horizons_seconds)
        )
        returns = [price / start - 1 if start and price else None for price in later]
        return {
            "event_sequence": events,
            "token_address": token_address,
            "t_cutoff": t_cutoff,
            "wallets": fetcher.wallets(mentioned(events, WALLET_KEYS), t_cutoff),
            "tokens": fetcher.tokens(mentioned(events, TOKEN_KEYS) | {token_address}),
            **targets(returns, self.quantiles),
            "quality_score": sum(value is not None for value in returns) / len(returns),
        }
