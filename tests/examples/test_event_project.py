"""The example project, called directly: other tests compare batchlens against it."""

from collections import Counter
from datetime import datetime
from decimal import Decimal

import pytest

from tests.support.event_project import EVENTS

torch = pytest.importorskip("torch")


def names(stems, suffix):
    return [stem + suffix for stem in stems.split()]


POINTERS = names(
    """wallet dest_wallet original_author token quote_token trending_token boosted_token ohlc
    holder_snapshot textual_event""",
    "_indices",
)
FEATURES = names(
    """transfer trade deployer_trade smart_wallet_trade pool_created liquidity_change fee_collected
    token_burn supply_lock onchain_snapshot trending_token boosted_token dexboost_paid
    global_trending chainsnapshot lighthousesnapshot""",
    "_numerical_features",
)
CATEGORIES = names(
    """trade_dex trade_direction trade_mev_protection trade_is_bundle pool_created_protocol
    liquidity_change_type trending_token_source trending_token_timeframe
    lighthousesnapshot_protocol lighthousesnapshot_timeframe migrated_protocol alpha_group channel
    exchange""",
    "_ids",
)


@pytest.fixture(scope="module")
def loader(project, cache):
    return project.lens.pipeline(None, None, cache)


@pytest.fixture(scope="module")
def samples(loader):
    return [loader.dataset[index] for index in range(4)]


@pytest.fixture(scope="module")
def batch(loader):
    return next(iter(loader))


def test_the_batch_has_every_field_in_its_shape(batch):
    assert (len(POINTERS), len(FEATURES), len(CATEGORIES)) == (10, 16, 14)
    for name in ["event_type_ids", "attention_mask", *POINTERS, *CATEGORIES]:
        assert (batch[name].shape, batch[name].dtype) == ((4, EVENTS), torch.int64), name
    for name in [*FEATURES, "dexprofile_updated_flags"]:
        assert (batch[name].shape[:-1], batch[name].dtype) == ((4, EVENTS), torch.float32), name
    assert batch["timestamps_float"].shape == (4, EVENTS)
    assert batch["relative_ts"].shape == (4, EVENTS, 1)
    assert batch["labels"].shape == batch["labels_mask"].shape == (4, 15)
    assert batch["quality_score"].shape == (4,)
    assert len(batch["token_addresses"]) == len(batch["t_cutoffs"]) == 4
    assert batch["sample_indices"] == [0, 1, 2, 3]
    assert batch["embedding_pool"].ndim == 2


def test_the_tables_have_a_row_for_each_wallet_and_token(batch):
    wallets, tokens = batch["wallet_encoder_inputs"], batch["token_encoder_inputs"]
    for name in ["profile_rows", "social_rows", "holdings_batch", "username_embed_indices"]:
        assert len(wallets[name]) == len(batch["wallet_addr_to_batch_idx"])
    for name in ["protocol_ids", "is_vanity_flags", *names("name symbol image", "_embed_indices")]:
        assert len(tokens[name]) == len(tokens["_addresses_for_lookup"])
    assert isinstance(wallets["profile_rows"][0]["first_seen"], datetime)
    assert isinstance(wallets["profile_rows"][0]["balance_sol"], Decimal)
    assert 0 < tokens["image_embed_indices"].max() <= len(batch["embedding_pool"])


def test_pointers_resolve_to_what_the_event_named(batch, samples):
    wallets = {0: None, **{p: address for address, p in batch["wallet_addr_to_batch_idx"].items()}}
    tokens = [None, *batch["token_encoder_inputs"]["_addresses_for_lookup"]]
    texts = [None, *(row["text"] for row in batch["textual_event_data"])]
    for name, table, key in [
        ("wallet_indices", wallets, "wallet_address"),
        ("dest_wallet_indices", wallets, "destination_address"),
        ("original_author_indices", wallets, "original_author_address"),
        ("token_indices", tokens, "token_address"),
        ("quote_token_indices", tokens, "quote_token_address"),
        ("trending_token_indices", tokens, "trending_address"),
        ("boosted_token_indices", tokens, "boosted_address"),
        ("holder_snapshot_indices", [None, *batch["holder_snapshot_data"]], "top_holders"),
        ("textual_event_indices", texts, "text"),
    ]:
        assert batch[name].any(), name
        for pointers, sample in zip(batch[name].tolist(), samples, strict=True):
            named = [event.get(key) for event in sample["event_sequence"]]
            assert [table[p] for p in pointers] == named + [None] * (EVENTS - len(named))
    assert batch["ohlc_indices"].max() == len(batch["ohlc_price_tensors"]) > 0


def test_features_are_zero_except_at_events_of_their_kind(project, batch):
    pools = batch["event_type_ids"] == project.vocabulary.EVENT_TO_ID["PoolCreated"]
    assert torch.equal(batch["pool_created_numerical_features"].ne(0).any(-1), pools)
    assert not batch["supply_lock_numerical_features"].any()


def test_streams_are_ordered_and_end_before_the_cutoff(batch, samples):
    for row, sample in enumerate(samples):
        times = [event["timestamp"] for event in sample["event_sequence"]]
        assert times == sorted(times)
        assert times[-1] < sample["t_cutoff"].timestamp()
        assert batch["timestamps_float"][row, : len(times)].tolist() == times
        assert (len(times) < EVENTS) == (row > 0)
    assert Counter(event["event_type"] for event in samples[0]["event_sequence"])["Migrated"] == 1


def test_the_collator_keeps_the_last_events_and_allows_no_labels(project, cache, samples):
    collate = project.lens.pipeline(None, None, cache, max_seq_len=3).collate_fn
    batch = collate([{**samples[0], "labels": None}])
    last = [event["timestamp"] for event in samples[0]["event_sequence"][-3:]]
    assert batch["timestamps_float"].tolist() == [last]
    assert batch["labels"] is None


def test_the_cache_is_seeded_and_read_in_natural_order(project, loader):
    made = project.make_cache.make_sample(10, EVENTS)
    assert loader.dataset[10]["event_sequence"] == made["event_sequence"]


def test_an_empty_cache_says_how_to_fill_it(project):
    with pytest.raises(FileNotFoundError, match="make_cache"):
        project.lens.pipeline(None, None)
