import bz2
import gzip
import lzma
import random
import tarfile
import zipfile
from io import BytesIO

import pytest
import zstandard

from ingest.readers import compression
from ingest.readers.files import SkippedFile, walk, walk_stream
from ingest.readers.results import UnreadableError

LOG = b"".join(b"step %d loss %f\n" % (step, random.Random(step).random()) for step in range(30_000))
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress, "bzip2": bz2.compress, "xz": lzma.compress}


def tar_of(files, links=()):
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, BytesIO(content))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, "elsewhere"
            archive.addfile(entry)
    return packed.getvalue()


def zip_of(files):
    with zipfile.ZipFile(packed := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def contents(files):
    """Each file's bytes, or the reason for which it was skipped."""
    return {file.name: file.reason if isinstance(file, SkippedFile) else file.stream.read() for file in files}


def unpacked(data, name="in"):
    return contents(walk_stream(BytesIO(data), name))


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_compression_is_told_from_content_and_may_come_in_several_frames(pack):
    assert unpacked(pack(b"one\n") + pack(b"two\n")) == {"in": b"one\ntwo\n"}


@pytest.mark.parametrize("format", ["gzip", "zstd", "xz"])
def test_what_comes_before_a_cut_is_kept_with_a_warning(format):
    file = next(walk_stream(BytesIO(PACKERS[format](LOG)[:-2000]), "in"))

    kept = file.stream.read()

    assert len(kept) > len(LOG) / 2
    assert LOG.startswith(kept)
    assert file.warnings == [f"the {format} data is cut off; only the part before that was read."]


def test_members_of_nested_archives_are_named_by_the_way_to_them():
    inner = zip_of({"gpu-01/dmesg.gz": gzip.compress(b"a"), "__MACOSX/._x": b"litter"})

    found = unpacked(gzip.compress(tar_of({"./nodes.zip": inner, "job.log": b"b"})), "all.tgz")

    assert found == {"all.tgz/nodes.zip/gpu-01/dmesg.gz": b"a", "all.tgz/job.log": b"b"}


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_a_member_cannot_name_a_place_outside_its_archive(pack):
    assert unpacked(pack({"../../a": b"1", "/b": b"2", "..\\c": b"3"})) == {"in/a": b"1", "in/b": b"2", "in/c": b"3"}


def test_a_link_in_an_archive_is_reported_and_not_followed():
    assert unpacked(tar_of({}, links=["log"])) == {"in/log": "it is a link, and links in archives are not followed."}


def test_a_tar_that_is_cut_off_gives_the_files_and_bytes_before_the_cut():
    found = unpacked(tar_of({"a": b"whole", "b": LOG})[:100_000])

    assert (found["in/a"], found["in/b"]) == (b"whole", LOG[: 100_000 - 3 * 512])
    assert "cut off or damaged" in found["in"]


def test_a_damaged_member_does_not_stop_the_others():
    found = unpacked(
        zip_of({"a.gz": b"\x1f\x8b is not followed by gzip", "b.zip": zip_of({"c": LOG})[:99], "d": b"fine"})
    )

    assert found == {
        "in/a.gz": "the gzip data is damaged. Copy the file again.",
        "in/b.zip": "the zip archive is cut off or damaged. Copy it again.",
        "in/d": b"fine",
    }


def test_a_folder_is_walked_in_order_without_its_links_and_litter(tmp_path):
    for name in ("b.log", "a/dmesg", ".git/config", ".DS_Store"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "z.zip").write_bytes(zip_of({"x": b"zipped"}))

    found = contents(walk(tmp_path))

    assert list(found) == ["a/dmesg", "b.log", "loop", "z.zip/x"]
    assert (found["b.log"], found["z.zip/x"]) == (b"b.log", b"zipped")
    assert found["loop"].startswith("it is a link")


def test_a_missing_file_is_reported_by_its_base_name(tmp_path):
    assert contents(walk(tmp_path / "gone.log")) == {"gone.log": "it cannot be read: no such file or directory."}


def test_nesting_has_a_limit():
    data = b"core"
    for _ in range(7):
        data = gzip.compress(data)

    assert "more than 6 layers deep" in unpacked(data)["in"]


def test_expansion_has_a_limit(monkeypatch):
    monkeypatch.setattr(compression, "BASE_UNPACKED_BYTES", 1 << 20)

    with pytest.raises(UnreadableError, match="unpacks to more than 500 times its size"):
        unpacked(gzip.compress(b"\n" * (20 << 20)))


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_the_number_of_members_has_a_limit(monkeypatch, pack):
    monkeypatch.setattr(compression, "MAX_MEMBERS", 2)

    assert "more than 2 files" in unpacked(pack(dict.fromkeys("abc", b"x")))["in"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_tar_of_too_many_files_is_refused_before_most_are_read(monkeypatch, tmp_path, compress):
    files = {f"{'long' * 30}-{number}": b"x" * number for number in range(600)}  # such a name takes a second header
    (path := tmp_path / "in").write_bytes(compress(tar_of(files)))

    monkeypatch.setattr(compression, "MAX_MEMBERS", 600)
    assert list(contents(walk(path)).values()) == list(files.values())

    monkeypatch.setattr(compression, "MAX_MEMBERS", 599)
    *read, refusal = contents(walk(path)).values()
    assert len(read) == compression.COUNT_AHEAD_AFTER_MEMBERS
    assert "more than 599 files" in refusal


def test_a_file_that_starts_far_beyond_the_ratio_is_refused_before_any_of_it_is_scanned():
    (file,) = walk_stream(BytesIO(zstandard.compress(b"step 1 loss 2\n" * 2**20) * 1000), "input")

    assert "more than 500 times its size" in file.reason
