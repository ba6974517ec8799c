"""Credentials, and that they are never shown."""

import os
import shutil
from pathlib import Path

import pytest

from batchlens.files.remote.url import Url, without_secrets
from tests.support.app import running
from tests.support.remote_files import FOREVER, IDS, write


def test_s3_says_when_it_refuses_or_has_no_keys(s3, cli, monkeypatch):
    url = s3.publish(write("a.jsonl", IDS[:2]))
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    refused = cli("show", url.replace("//", "//KEY:hunter/22@"), "--debug")
    assert refused.status == 2 and f"Access to {url} is refused" in refused.err
    assert "hunter" not in refused.err
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    assert "FSSPEC_S3_ANON" in cli("show", url).err


def test_a_presigned_url_opens(s3, cli):
    s3.publish(write("a.parquet", IDS[:9]))
    url = s3.client.generate_presigned_url("get_object", {"Bucket": s3.bucket, "Key": "a.parquet"})
    shown = cli("show", url, "--json").json
    assert (shown["count"], shown["source"]) == (9, url.partition("?")[0])


async def test_secrets_are_used_and_never_shown(http, cli, sft):
    shutil.copytree(sft, "sft")
    http.server.signature = "sig=hunter%2F22"
    bare = http.publish("sft")
    url = f"{bare.replace('//', '//me:hunter22@')}?{http.server.signature}"
    runs = [["show"], ["show", "--json"], ["check", "--json"], ["stats"], ["export", "--out", "-"]]
    results = [cli(*words, url) for words in [*runs, ["show", "--tokenizer", url]]]
    assert all(bare in result.out for result in results)
    async with running(url) as ui:
        assert "Answer 0." in ui.text and "hunter" not in ui.text
    http.server.signature = "another"
    results += [cli("show", url, "--debug"), cli("show", url, url)]
    assert f"Access to {bare} is refused: HTTP 403" in results[-2].err
    http.relay.drops = FOREVER
    results.append(cli("show", url, "--debug"))
    assert not any("hunter" in result.out + result.err for result in results)
    kept = filter(Path.is_file, Path(os.environ["BATCHLENS_CACHE_DIR"]).rglob("*"))
    assert not any(b"hunter22" in path.read_bytes() for path in kept)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:p@ss@host:8/a.pt?X-Amz-Signature=s#f", "https://host:8/a.pt"),
        ("https://token@host/a@b.pt?k=s", "https://host/a@b.pt"),
        ("s3://KEY:se/cret@bucket/part-?.pt", "s3://bucket/part-?.pt"),
        ("hf://datasets/org/name@main/a.pt", "hf://datasets/org/name@main/a.pt"),
        ("http://host:80/a@b.pt", "http://host:80/a@b.pt"),
    ],
)
def test_a_url_prints_without_its_secrets(given, shown):
    assert str(Url.parse(given)) == without_secrets(given) == shown
