import json
import os
import pickle
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchlens.checks import parallel
from batchlens.core.errors import BatchlensError, StoreError
from batchlens.loaders import remote_file
from batchlens.loaders.arrow_remote import RemoteFooted, RemoteStream
from batchlens.loaders.file import data_file
from batchlens.loaders.location import open_path
from batchlens.loaders.remote import open_url
from batchlens.storage import backends, store
from batchlens.storage.url import Url, without_secrets
from tests import stores
from tests.data import assert_same, numbered_rows, save_dataset, save_lines
from tests.tui.driver import running

FOREVER = 10**6
IDS = np.random.default_rng(0).integers(5, 50_000, (4000, 256))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(store, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(store, "REST_SECONDS", 0)


@pytest.fixture
def http(isolated):
    with stores.http_server(Path.cwd()) as server, stores.serving(stores.Relay(server)) as relay:
        yield stores.Site(server, relay)


@pytest.fixture(scope="module")
def s3_server():
    with stores.s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_server, isolated):
    with stores.serving(stores.Relay(s3_server)) as relay:
        yield stores.Site(s3_server, relay, uuid.uuid4().hex)


@pytest.fixture(params=["http", "s3"])
def site(request):
    return request.getfixturevalue(request.param)


def write(name, ids=IDS):
    table = pa.table({"input_ids": list(ids)})
    if name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=200, use_dictionary=False, compression="none")
    elif name.endswith(".jsonl"):
        save_lines(name, table.to_pylist())
    elif name.endswith(".pt"):
        import torch

        torch.save({"input_ids": torch.from_numpy(ids)}, name)
    else:
        with (pa.ipc.new_stream if name.endswith(".arrow") else pa.ipc.new_file)(
            name, table.schema
        ) as writer:
            writer.write_table(table, 200)
    return name


def train(url):
    return open_url(Url.parse(url)).splits["train"]


def assert_reads_the_same(site, name):
    here, there = open_path(Path(name)), open_url(Url.parse(f"{site.root}/{name}"))
    assert (there.format, there.stage, there.notes) == (here.format, here.stage, here.notes)
    assert list(there.splits) == list(here.splits)
    for key, split in here.splits.items():
        assert there.splits[key].count() == split.count() > 0
        for index in reversed(range(split.known)):
            assert_same(there.splits[key].sample(index).fields, split.sample(index).fields)


NAMES = ["a.arrow", "a.feather", "a.parquet", "a.pt", "a.jsonl"]


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_costs_a_small_part_of_the_file(site, cli, name):
    index = 3 if name.endswith(".jsonl") else 3999
    shown = cli("export", site.publish(write(name)), "--idx", index, "--out", "-").json
    assert shown["input_ids"] == [IDS[index].tolist()]
    assert 0 < site.relay.sent < Path(name).stat().st_size / 5


def test_odd_files_read_as_they_do_locally(http):
    import torch

    base = torch.arange(60).reshape(6, 10)
    rows = [{"input_ids": row, "x": base.T[1:, ::2].bfloat16(), "y": base.T} for row in base]
    torch.save(rows, "zip.pt")
    torch.save(rows, "old.pt", _use_new_zipfile_serialization=False)
    shutil.unpack_archive("zip.pt", "unpacked", "zip")
    Path(shutil.make_archive("packed", "zip", "unpacked")).rename("packed.pt")
    Path("plain.pkl").write_bytes(pickle.dumps(rows))
    Path("rows é [1].json").write_text(json.dumps(numbered_rows(5)))
    Path("columns.json").write_text(json.dumps({"input_ids": [[1, 2], [3, 4]]}))
    words = [["a", "b"], ["a", "b", "c"], ["z"]]
    batches = [pa.record_batch({"word": pa.array(w).dictionary_encode()}) for w in words]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True, compression="zstd")
    old = pa.ipc.IpcWriteOptions(use_legacy_format=True)
    for name, new, how, count in [
        ("deltas.arrow", pa.ipc.new_stream, options, 3),
        ("legacy.arrow", pa.ipc.new_stream, old, 3),
        ("deltas.feather", pa.ipc.new_file, options, 2),
    ]:
        with new(name, batches[0].schema, options=how) as writer:
            for batch in batches[:count]:
                writer.write_batch(batch)
    for path in filter(Path.is_file, Path().iterdir()):
        assert_reads_the_same(http, path.name)


def test_folders_and_globs_read_as_they_do_locally(site):
    save_dataset("saved/one", {"train": numbered_rows(6), "test": numbered_rows(2)})
    for name in ("part 2.jsonl", "part 10.jsonl", "deep/test.jsonl", "_tmp/x.jsonl", ".x.jsonl"):
        save_lines(f"lines/{name}", numbered_rows(2, len(name)))
    Path("lines/part 3.jsonl").touch()
    site.publish("")
    for name in ("saved", "saved/one/", "saved/one/test", "saved/o*", "lines", "lines/*.jsonl"):
        assert_reads_the_same(site, name)
    assert_reads_the_same(site, "lines/**/test.jsonl")


def test_every_command_agrees_with_the_local_folder(http, cli, sft):
    shutil.copytree(sft, "sft")
    url = http.publish("sft/train")  # The tokenizer is in the folder above.
    for words in (["show"], ["check"], ["stats"], ["find", "--text", "Answer 7."]):
        there, here = (cli(*words, source, "--json").out for source in (url, "sft/train"))
        here = here.replace(str(Path.cwd() / "sft"), "sft").replace('"sft', f'"{http.root}/sft')
        assert json.loads(there) == json.loads(here)


def test_the_tokenizer_is_found_in_a_bucket(s3, cli, sft):
    shutil.copytree(sft, "sft")
    assert "Answer 0." in cli("show", s3.publish("sft")).out


def test_a_datasets_folder_opens_where_nothing_may_be_listed(http):
    save_dataset("saved", numbered_rows(6), num_shards=2)
    http.server.lists = False
    assert_reads_the_same(http, "saved")


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.parquet", "a.pt"])
def test_a_cut_file_is_damage(http, cli, name):
    os.truncate(write(name, IDS[:400]), 500_000)
    result = cli("show", http.publish(name))
    assert result.status == 2 and f"{http.root}/{name} is cut short" in result.err


@pytest.mark.parametrize(("name", "kind"), [("a.arrow", RemoteStream), ("a.feather", RemoteFooted)])
def test_corrupt_arrow_headers_give_rows_or_an_error(name, kind):
    content, outcomes = Path(write(name, IDS[:3, :2])).read_bytes(), set()
    for at in range(len(content)):
        Path(name).write_bytes(content[:at] + b"\x9f" + content[at + 1 :])
        with suppress(pa.ArrowException, OSError, UnicodeDecodeError):  # As pyarrow refuses it.
            split = kind(data_file(Path(name)))
            assert split.count() <= 4
            assert split.damage is None or "cut short or damaged" in split.damage.cause
            outcomes.add(split.damage is None)
    assert outcomes == {True, False}


def test_a_file_url_is_a_path_and_a_run_is_never_remote(http, cli):
    url = Path(write("a.jsonl", IDS[:2])).absolute().as_uri()
    assert "part of the data being read" in cli("export", url, "--out", "a.jsonl").err
    refused = cli("attach", http.publish("run?sig=hunter22"))
    assert refused.status == 2 and "hunter" not in refused.err


def test_small_reads_share_requests_and_the_cache_is_bounded(http, monkeypatch):
    monkeypatch.setattr(remote_file, "HELD_BLOCKS", 300)
    Path("a.bin").write_bytes(content := IDS.tobytes())
    Path("a.idx").write_bytes(b"index")
    url, asked = Url.parse(http.publish("a.bin")).connected(), []
    read = url.store.read
    monkeypatch.setattr(url.store, "read", lambda *what: asked.append(what) or read(*what))
    file = data_file(url)
    assert b"".join(file.read(at, at + 999) for at in range(0, file.size, 999)) == content
    assert len(asked) < 12 and len(url.store.blocks) <= 300
    assert http.relay.sent < 1.01 * len(content)
    assert file.read(5, 10**12) == content[5:] and file.read(10**12, 10**13) == b""
    assert (file.path.name, file.path.stem, file.path.suffix) == ("a.bin", "a", ".bin")
    for each in (file, data_file(Path("a.bin"))):
        assert each.sibling("a.idx").read(0, 9) == b"index"
        with pytest.raises(BatchlensError, match=r"Cannot open .*b\.idx"):
            each.sibling("b.idx")


def test_a_connection_that_drops_is_tried_again(site):
    split = train(site.publish(write("a.parquet", IDS[:800])))
    site.relay.drops, site.relay.drops_after = 2, site.relay.sent + 50_000
    assert split.sample(500)["input_ids"].tolist() == IDS[500].tolist()
    assert not site.relay.drops and not split.is_down


@pytest.mark.parametrize("name", NAMES)
def test_an_outage_is_not_kept_as_damage(http, name):
    split = train(http.publish(write(name)))
    for index in (2500, 1500):  # While counting, and then while reading.
        split.reaches(index - 1000)
        getattr(split, "_held", {}).clear()
        split.store.blocks.clear()
        http.relay.drops = FOREVER
        with pytest.raises(StoreError, match="Cannot reach"):
            split.sample(index)
        assert split.is_down and split.damage is None
        http.relay.drops = 0
        assert split.sample(index)["input_ids"].tolist() == IDS[index].tolist()
    assert split.count() == len(IDS) and not split.is_down


def test_a_scan_stops_at_an_outage_resumes_and_is_then_cached(site, cli, monkeypatch):
    monkeypatch.setattr(parallel, "_forked", pytest.fail)
    Path("shards").mkdir()
    for n in range(4):
        write(f"shards/{n}.parquet", IDS[n * 1000 : (n + 1) * 1000])
    url, size = site.publish("shards"), IDS.nbytes
    site.relay.drops, site.relay.drops_after = FOREVER, size * 3 // 4
    stopped = cli("check", url, "--json", "--workers", 2)
    assert (stopped.status, stopped.out) == (2, "") and "Cannot reach" in stopped.err
    site.relay.drops = site.relay.sent = 0
    resumed = json.loads(cli("check", url, "--json", "--workers", 2).out)
    assert site.relay.sent < size * 0.85
    assert resumed == json.loads(cli("check", "shards", "--json", "--workers", 1).out) | {
        "source": url
    }
    site.relay.sent = 0
    assert json.loads(cli("check", url, "--json").out) == resumed and site.relay.sent < size / 5
    write("shards/3.parquet", IDS[:10])
    assert json.loads(cli("check", site.publish("shards"), "--json").out)["scanned"] == 3010


def test_no_scan_is_cached_without_a_version(http, cli):
    http.server.versions = False
    url = http.publish(write("a.arrow", IDS[:10]))
    assert json.loads(cli("check", url, "--json").out)["scanned"] == 10
    assert not list(Path(os.environ["BATCHLENS_CACHE_DIR"]).glob("scans/*"))


def test_a_server_that_hangs_is_given_up(site, cli, monkeypatch):
    monkeypatch.setattr(backends, "SILENCE_SECONDS", 0.2)
    site.relay.hangs = True
    result = cli("show", site.publish("a.jsonl"))
    assert result.status == 2 and "the server does not answer" in result.err


def test_a_backend_that_never_returns_is_left_behind(http):
    http.relay.hangs = True
    url = Url.parse(http.publish("a.jsonl")).connected()
    with pytest.raises(StoreError, match="does not answer"):
        url.store._ask(url, lambda: url.store._backend.entry(url), seconds=0.05)


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(10), None])
def test_an_object_that_is_replaced_or_removed_says_so(site, rows):
    split = train(site.publish(write("a.parquet", IDS[:800])))
    if rows is not None:
        site.publish(write("a.parquet", IDS[:800][rows]))
    elif site.bucket:
        site.client.delete_object(Bucket=site.bucket, Key="a.parquet")
    else:
        Path("a.parquet").unlink()
    with pytest.raises(StoreError, match="has changed since it was opened"):
        split.sample(500)


def test_what_is_missing_is_named(site, cli):
    for name, said in [("a.jsonl", "a.jsonl does not exist"), ("*.pt", "No file matches")]:
        result = cli("show", site.publish(name))
        assert result.status == 2 and said in result.err


def test_a_server_without_ranges_is_refused_unless_the_file_is_tiny(http, cli):
    http.server.ranges = False
    result = cli("show", http.publish(write("a.parquet")))
    assert result.status == 2 and "does not send parts of a file" in result.err
    assert cli("show", http.publish(write("b.jsonl", IDS[:2])), "--json").json["samples"]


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


def test_a_missing_backend_names_its_package(s3, cli, monkeypatch):
    def lacking(*_, **__):
        raise ImportError("Install s3fs to access S3")

    monkeypatch.setattr("fsspec.core.url_to_fs", lacking)
    assert "pip install s3fs" in cli("show", s3.publish("a.pt")).err
    assert "There is no store" in cli("show", "nonsense://a/b").err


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


async def test_the_app_reads_little_and_recovers_with_r(http):
    url = http.publish(write("a.jsonl"))
    async with running(url) as ui:
        assert not ui.session.dataset.split.complete and ui.session.shown.reading
        assert http.relay.sent < Path("a.jsonl").stat().st_size / 5
        http.relay.drops = FOREVER
        await ui.press("end")
        assert "r counts on" in ui.text and "cannot be read" not in ui.text
        await ui.press("r")
        assert "Cannot reach" in ui.pane("text") and "r tries again" in ui.pane("text")
        http.relay.drops = 0
        await ui.press("r", "end")
        assert ui.session.shown.index == 3999 and ui.session.shown.reading


def test_a_local_file_imports_no_fsspec():
    code = "from batchlens.cli.main import main; main(['show', 'a.arrow']); import sys"
    write("a.arrow", IDS[:2])
    assert not subprocess.run(
        [sys.executable, "-c", f"{code}; exit('fsspec' in sys.modules)"]
    ).returncode
