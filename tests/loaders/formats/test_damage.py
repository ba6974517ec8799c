"""Damaged and hostile files give data or our own error, in a process with little memory."""

import datetime as dt
import gzip
import io
import json
import pickle
import pickletools
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zstandard

import batchlens
from batchlens.loaders.formats.pt.unpickler import SafeUnpickler
from tests.support import writers


def capped(*words):
    script = Path(__file__).with_name("capped.py")
    done = subprocess.run([sys.executable, script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def refusals(rounds, *names):
    outcomes = capped("mutate", str(rounds), *names)
    assert {name: each["faults"] for name, each in outcomes.items() if each["faults"]} == {}
    assert all(each["refused"] for each in outcomes.values())
    return {name: each["refused"] for name, each in outcomes.items()}


def test_seeded_cuts_and_corruptions():
    for name, case in writers.FILES.items():
        case.write(Path(name), case.rows(5))
    refusals(60, *writers.FILES, "fairseq.idx")


def test_seeded_damage_to_every_kind_of_arrow_column_names_the_file():
    extra = {"text": "één", "meta": {"scores": [1.5, None], "ok": True}, "at": dt.date(2026, 1, 2)}
    rows = [row | extra for row in writers.even_rows(5)]
    names = ["stream.arrow", "zstd.arrow", "file.feather", "groups.parquet"]
    for name in names:
        writers.FILES[name].write(Path(name), rows)
    for name, errors in refusals(300, *names).items():
        assert [error for error in errors if name not in error] == []


def damaged_text(fields, sound, damaged):
    rows = [{"text": letter * 5, **fields} for letter in "abcd"]
    writers.arrow_stream(path := Path("a.arrow"), rows)
    assert path.read_bytes().count(sound) == 1
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    return path


OFFSETS = struct.pack("<3i", 5, 10, 15), struct.pack("<3i", 5, 1 << 30, 15)


@pytest.mark.parametrize(("damage", "lost"), [(OFFSETS, [1, 2]), ((b"abb", b"ab\xff"), [1])])
def test_damaged_text_costs_a_scan_only_its_rows(cli, damage, lost):
    findings = json.loads(cli("check", damaged_text({}, *damage), "--json").out)["findings"]
    (found,) = (each for each in findings if each["rule"] == "unreadable-sample")
    assert [place["index"] for place in found["where"]] == lost


def test_a_search_does_not_follow_damaged_offsets_out_of_the_file():
    path = damaged_text({"input_ids": [1, 2]}, *OFFSETS)
    words = [sys.executable, "-m", "batchlens", "find", path, "--where", "text == 'aaaaa'"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2 and "a.arrow is cut short or damaged" in done.stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [(-1, "a row group counts -1 rows"), (40, "fewer rows than"), (30, "row groups 30")],
)
def test_a_row_group_with_a_wrong_count_says_so(cli, rows, message):
    pq.write_table(pa.table({"input_ids": [[1, 2]] * 37}), path := Path("a.parquet"))
    # Thrift writes a count as a zigzag number. The row group's comes last in the footer.
    before, _, after = path.read_bytes().rpartition(bytes([0x16, 2 * 37]))
    path.write_bytes(before + bytes([0x16, 2 * rows if rows > 0 else 1]) + after)
    shown = cli("show", path, "--idx", "29:40")
    assert message in shown.out + shown.err


def npy(shape, descr="<i8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def safetensors(shape, size):
    entry = {"dtype": "I64", "shape": shape, "data_offsets": [0, size]}
    header = json.dumps({"input_ids": entry}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(64)


def tar_header(size):
    member = tarfile.TarInfo("0.npy")
    member.size = size
    return member.tobuf() + bytes(2048)


def zipped(name, head, megabytes):
    archive = io.BytesIO()
    with (
        zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip,
        zip.open(name, "w") as member,
    ):
        member.write(head)
        for _ in range(megabytes):
            member.write(bytes(1 << 20))
    return archive.getvalue()


def saved(content):
    torch.save(content, stream := io.BytesIO())
    return stream.getvalue()


def bomb(compress, head, filler):
    """Unpacks to 8 GB."""
    return compress(head) + compress(filler * (8 << 20)) * 1024


def doubled(make, times=40, start="a"):
    for _ in range(times):
        start = make(start)
    return start


def as_key(opcodes):
    """Python could not write these: it would have to hash them."""
    return b"\x80\x02]}" + opcodes + b"K\x01sa."


def repeated_call(name, value, times=100_000):
    arguments = pickletools.optimize(pickle.dumps((value,), 2))[2:-1]
    return b"\x80\x02c%s\nq\x00%sq\x01(%sl." % (name, arguments, b"h\x00h\x01R" * times)


HUGE = struct.pack("<Q", 1 << 40)
HOSTILE = {
    "shape.npy": (lambda: npy((1 << 40, 8)), "lacks the values"),
    "hollow.npy": (lambda: npy((1 << 40, 0)), "lacks the values"),
    "shape.safetensors": (lambda: safetensors([1 << 37, 1], 1 << 40), "lacks the values"),
    "header.safetensors": (lambda: HUGE + b'{"a": 1}', "header claims"),
    "count.idx": (lambda: b"MMIDIDX\0\0\1" + bytes(7) + b"\x08" + HUGE * 2, "does not fit"),
    "count.bin": (lambda: bytes(8), "does not fit"),
    "llmc.bin": (lambda: struct.pack("<3i", 20240520, 1, 1 << 30) + bytes(2000), "does not fit"),
    "size.tar": (lambda: tar_header(1 << 40), "has no end"),
    "bytes.pkl": (lambda: b"\x80\x04\x8e" + HUGE + b".", "ends inside a value"),
    "frame.pkl": (lambda: b"\x80\x04\x95" + HUGE + b"].", "frame runs past"),
    "memo.pkl": (lambda: b"\x80\x02]r\xff\xff\xff\x7f.", "claims to hold"),
    "lists.pkl": (lambda: pickle.dumps(doubled(lambda x: [x, x])), "repeats its parts"),
    "ids.pt": (lambda: saved([{"input_ids": doubled(lambda x: [x, x], start=1)}]), "256 MB"),
    "tuples.pkl": (lambda: pickle.dumps([{"a": doubled(lambda x: (x, x))}]), "repeats its parts"),
    "wide.pkl": (lambda: pickle.dumps([{"a": [[0] * 10**6] * 10**5}]), "repeats its parts"),
    "dicts.pkl": (lambda: pickle.dumps(doubled(lambda x: {"a": x, "b": x})), "repeat past"),
    "splits.pkl": (
        lambda: pickle.dumps(doubled(lambda x: {"train": x, "test": x}, start={"x": [[5, 6]]})),
        "repeat past",
    ),
    "deep-key.pkl": (lambda: as_key(b"N" + b"\x85" * 10**6), "nested over 8 deep"),
    "doubled-key.pkl": (lambda: as_key(b"N" + b"2\x86" * 60), "over 256 parts"),
    "set-key.pkl": (lambda: as_key(b"(" * 10**5 + b"N" + b"\x91" * 10**5), "nested over 8 deep"),
    "deep-list.pkl": (lambda: b"\x80\x02" + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "nested"),
    "sets.pkl": (lambda: repeated_call(b"builtins\nset", [0] * 10**5), "copies"),
    "arguments.pkl": (
        lambda: b"\x80\x02ca\nB\n(" + b"N" * 10**5 + b"tR.",
        "over 4,096 arguments",
    ),
    "expanded.pt": (lambda: saved([torch.ones(1).expand(1 << 40)]), "expands to over 1 GB"),
    "hollow.pt": (lambda: saved({"input_ids": torch.ones(1 << 40, 0)}), "lacks its values"),
    "row.npz": (lambda: zipped("x.npy", npy((1, 260 << 17)), 260), "limit of 256 MB"),
    "line.jsonl.gz": (lambda: bomb(gzip.compress, b'{}\n{"a": "', b"a"), "without a record"),
    "blank.jsonl.zst": (lambda: bomb(zstandard.compress, b"{}\n" * 4, b"\n"), "without a record"),
    "spaces.jsonl.zst": (lambda: bomb(zstandard.compress, b" ", b" "), "are blank"),
    "value.json.zst": (lambda: bomb(zstandard.compress, b'{"a": "', b"a"), "over 256 MB"),
    "cell.csv.zst": (lambda: bomb(zstandard.compress, b"a,b\n1,2\n3,", b"a"), "limit of 16 MB"),
    "zeros.tar.zst": (lambda: bomb(zstandard.compress, tar_header(0), b"\0"), "no member follows"),
    "nested.jsonl": (lambda: b"{}\n" + b"[" * 100_000 + b"]" * 100_000, "nested"),
}


def test_input_past_a_limit_is_refused_within_the_cap():
    for name, (content, _) in HOSTILE.items():
        Path(name).write_bytes(content())
    message = capped("read", *HOSTILE)
    assert {name: text for name, text in message.items() if HOSTILE[name][1] not in text} == {}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_the_check_of_a_pickle_passes_every_sound_one(protocol):
    words = [str(n) * (n % 40) for n in range(30_000)]
    value = [words, words, "é" * 600_000, b"x" * 300, 2**70, 1.5, {1}, (None, True), bytearray(9)]
    stream = io.BytesIO(pickle.dumps(value, protocol) + b"next")
    loaded = SafeUnpickler(stream, None, None).load()
    assert (loaded[:6], list(loaded[6]), loaded[7:]) == (value[:6], [1], value[7:])
    assert stream.read() == b"next"


def test_long_tuples_of_ids_are_keys_and_samples():
    rows = [(tuple(range(n, n + 600)), tuple(range(600))) for n in range(20)]
    Path("a.pkl").write_bytes(pickle.dumps({"train": rows, "seen": set(rows)}))
    assert batchlens.open("a.pkl")[3]["input_ids"].tolist() == list(rows[3][0])
