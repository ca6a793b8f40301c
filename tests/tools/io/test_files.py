"""The command's readers and writers against NumPy's and SciPy's."""

import bz2
import gzip
import io
import os
import pty
import re
import resource
import signal
import stat
import subprocess
import sys
import tarfile
import time
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
CLEAN = b"%%MatrixMarket matrix coordinate real general\n% note\n2 3 2\n1 1 1.5\n2 3 -2.5e+01\n"
CLEAN_VALUES = [[1.5, 0, 0], [0, 0, -25]]


def draw(shape, dtype="f8", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape)) * 40
    kind = np.dtype(dtype).kind
    values = {"c": real + 1j * imaginary, "u": abs(real), "b": real > 0}.get(kind, real)
    return np.asarray(values).astype(dtype)


def draw_sparse(shape, dtype="f8"):
    return draw(shape, dtype) * draw(shape, "?", seed=1)


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def tarball(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def load(path):
    with np.load(path) as archive:
        return archive["arr_0"] if "arr_0" in archive else sp.load_npz(path)


def assert_same(actual, expected):
    """Equal in dtype, shape, values and, if sparse, stored positions."""
    assert sp.issparse(actual) == sp.issparse(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    if sp.issparse(expected):
        actual, expected = actual.tocsr(), expected.tocoo().tocsr()
        np.testing.assert_array_equal(actual.indptr, expected.indptr)
        np.testing.assert_array_equal(actual.indices, expected.indices)
        actual, expected = actual.data, expected.data
    np.testing.assert_array_equal(actual, expected)


def mmread(source):
    return scipy.io.mmread(io.BytesIO(source) if isinstance(source, bytes) else source)


# ---- Matrix Market ----


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize(
    ("sparse", "field", "dtype"),
    [
        (sparse, field, dtype)
        for field, dtype in [("real", "f8"), ("integer", "i8"), ("complex", "c16")]
        for sparse in (False, True)
    ]
    + [(True, "pattern", "f8")],
)
def test_every_kind_of_matrix_market(convert, sparse, field, dtype, symmetry):
    x = draw_sparse((7, 7), dtype)
    x = {"general": x[:5], "symmetric": x + x.T, "skew-symmetric": x - x.T}.get(
        symmetry, x + x.conj().T
    )
    text = saved(scipy.io.mmwrite, sp.coo_array(x) if sparse else x, field=field, symmetry=symmetry)
    assert_same(load(convert(text, ".npz")), mmread(text))


VARIANTS = {
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "bom": b"\xef\xbb\xbf" + CLEAN,
    "upper": CLEAN.upper(),
    "lower": CLEAN.lower(),
    "tabs": CLEAN.replace(b" ", b"\t"),
    "padded": b"  " + CLEAN.replace(b"\n", b" \t\n  "),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n\n"),
    "no last newline": CLEAN.rstrip(),
    "fortran": CLEAN.replace(b"1.5", b"+.15D+01").replace(b"e+01", b"0000000000000000000000d1"),
    "comments": CLEAN.replace(b"1.5\n", b"1.5 % caf\xe9\n% more\n"),
    "repeats": CLEAN.replace(b"2 3 2", b"2 3 3").replace(b"1 1 1.5", b"1 1 1\n1 1 .5"),
    "gzip": gzip.compress(CLEAN),
    "gzip in parts": gzip.compress(CLEAN[:50]) + gzip.compress(CLEAN[50:]) + bytes(9),
    "bzip2": bz2.compress(CLEAN),
    "bzip2 in parts": bz2.compress(CLEAN[:50]) + bz2.compress(CLEAN[50:]),
    "tarball": tarball({"a/a_b.mtx": b"other", "a/a.mtx": CLEAN, "a/caf\xe9.txt": b"text"}),
    "tar": gzip.decompress(tarball({"./a/a.mtx": CLEAN})),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(convert, variant):
    assert np.load(convert(VARIANTS[variant], ".npy")).tolist() == CLEAN_VALUES


@pytest.mark.skipif(not os.path.isdir("/usr/share/i18n/charmaps"), reason="localedef has no data")
def test_a_decimal_comma_locale_changes_nothing(convert, tmp_path):
    source = tmp_path / "comma.locale"
    source.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "-c", "-i", source, tmp_path / "comma"], capture_output=True)
    env = {**os.environ, "LOCPATH": str(tmp_path), "LC_ALL": "", "LC_NUMERIC": "comma"}
    assert subprocess.check_output(["locale", "decimal_point"], env=env) == b",\n"
    written = convert(VARIANTS["fortran"], ".mtx", env=env)
    assert mmread(written).toarray().tolist() == CLEAN_VALUES


def test_a_pipe_is_read(convert):
    assert np.load(convert("/dev/stdin", ".npy", input=CLEAN.decode())).tolist() == CLEAN_VALUES


def test_vectors(convert):
    dense = b"%%MatrixMarket vector array integer general\n3\n7\n8\n9\n"
    assert np.load(convert(dense, ".npy")).tolist() == [7, 8, 9]
    sparse = b"%%MatrixMarket vector coordinate real general\n3 1\n2 0.5\n"
    assert np.load(convert(sparse, ".npy")).tolist() == [[0], [0.5], [0]]


def test_more_columns_than_32_bits_count(convert, refusal):
    wide = CLEAN.replace(b"2 3 ", b"2 5000000000 ")
    assert "more columns than entries" in refusal(wide, op="copy_csc")
    assert_same(load(convert(wide, ".npz")), mmread(wide))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CLEAN, b"", "line 1: .*the file is empty"),
        (b"real", b"reel", 'line 1: .*field .*"reel"'),
        (b"coordinate real", b"array pattern", "line 1: .*pattern"),
        (b"general", b"symmetric", "line 3: .*square, not 2 x 3"),
        (b"2 3 2", b"2 3", "line 3: expected the number of entries"),
        (b"2 3 2", b"2 -3 2", "line 3: .*negative"),
        (b"2 3 2", b"2 3 1", "line 5: line 3 promises 1 .* goes on"),
        (b"2 3 2", b"2 3 1000000000000", "line 5: .* ends after 2"),
        (b"2 3 2", b"1000000000000 3 2", "line 3: .*limit"),
        (b"1 1 1.5", b"0 1 1.5", "line 4: the row is 0, but must be from 1 to 2"),
        (b"1 1 1.5", b"1 4 1.5", "line 4: the column is 4"),
        (b"1 1 1.5", b"1 1.5", 'line 4: expected the column, an integer, but found "1.5"'),
        (b"1.5", b"1,5", 'line 4: .*"1,5" has a decimal comma'),
        (b"1.5", b",5", "line 4: .*decimal comma"),
        (b"1.5", b"1.234,5", "line 4: .*decimal comma"),
        (b"1.5", b"1 500", 'line 4: .*end after the value, but found "500"'),
        (b"1.5", b"0x10", 'line 4: .*"0x10"'),
        (b"1.5", b"1e", 'line 4: .*"1e"'),
        (b"1.5", b"1e999", "line 4: .*out of the range of float64"),
        (b"1.5", b"1\x00\x1b[2J", r"line 4: .*1\\x00\\x1b"),
        (b"real", b"integer", 'line 4: .*an integer, but found "1.5"'),
        (b"real", b"complex", "line 4: expected the imaginary part"),
        (b"real", b"pattern", "line 4: .*the banner says pattern"),
        pytest.param(b"note", b"x" * 300_000, "line 2: .*longer than", id="long line"),
    ],
)
def test_malformed_text_names_the_line(refusal, old, new, message):
    assert re.search("input: " + message, refusal(CLEAN.replace(old, new)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"])
def test_wide_text_is_refused_with_the_way_to_convert_it(convert, refusal, encoding, pack):
    wide = ("\ufeff" + CLEAN.decode()).encode(encoding)
    message = refusal(pack(wide))
    assert f"the text is {encoding[:-2]}," in message
    words = re.search("`(iconv .*) OLD", message)[1].split()
    narrow = subprocess.run(words, input=wide, capture_output=True, check=True).stdout
    assert np.load(convert(narrow, ".npy")).tolist() == CLEAN_VALUES


# ---- Archives ----


def flip(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


def test_damaged_archives_are_refused(refusal):
    stored = gzip.compress(CLEAN, compresslevel=0)
    assert "damaged" in refusal(flip(stored, stored.index(b"1.5")))
    whole = tarball({"a/a.mtx": CLEAN, "a/filler": bytes(600_000)})
    assert "damaged" in refusal(flip(whole, -5))
    zipped = saved(np.savez, np.array([0x1234567]))
    assert "damaged" in refusal(flip(zipped, zipped.index(b"\x67\x45\x23\x01")))
    for packed in ("gzip", "bzip2", "tarball"):
        assert "cut short" in refusal(VARIANTS[packed][:-6])


def test_only_one_layer_of_compression_is_taken_off(refusal):
    assert '"BZh' in refusal(bz2.compress(VARIANTS["bzip2"]))


def test_a_tarball_must_have_one_main_matrix(refusal):
    assert "a/b.mtx, a/a_b.mtx" in refusal(tarball({"a/b.mtx": CLEAN, "a/a_b.mtx": CLEAN}))
    assert "two matrices" in refusal(tarball({"a/a.mtx": CLEAN, "b/b.mtx": CLEAN}))
    assert "input: a/a.mtx: line 4" in refusal(tarball({"a/a.mtx": CLEAN.replace(b".", b",")}))


def test_an_archive_that_inflates_without_end_is_refused(refusal):
    comments = b"%" * 1023 + b"\n"
    assert "inflates" in refusal(gzip.compress(CLEAN) + gzip.compress(comments * 2**12) * 2**8)
    file = io.BytesIO(saved(np.savez, np.ones(1)))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("unused", bytes(180 << 20))
    assert "inflates" in refusal(file.getvalue())


# ---- .npy ----


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_in_either_order_and_endianness(convert, dtype):
    x = draw((2, 3, 4), dtype)
    for form in (x, np.asfortranarray(x.astype(x.dtype.newbyteorder(">")))):
        assert_same(np.load(convert(saved(np.save, form), ".npy")), x)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,) * 8, (70_001,)])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_shapes_and_versions(convert, shape, version):
    x = draw(shape)
    assert_same(np.load(convert(saved(np.lib.format.write_array, x, version), ".npy")), x)


def test_npy_whose_data_looks_like_an_archive(convert):
    for content in (saved(np.savez, np.ones(3)), bytes(129) + b"ustar\x0000"):
        x = np.frombuffer(content, np.uint8)
        assert_same(np.load(convert(saved(np.save, x), ".npy")), x)


def test_bad_npy_is_refused(refusal):
    good = saved(np.save, np.ones(3))
    assert "ends after 2" in refusal(good[:-1])
    assert "goes on" in refusal(good + good)
    assert "cut short" in refusal(good[:40])
    assert "ends after 3" in refusal(good.replace(b"(3,), }" + b" " * 12, b"(1000000000000,), }"))
    empty = good.replace(b"(3,), }" + b" " * 22, b"(0,1000000000,1000000000,), }")
    assert "2^59 values" in refusal(empty[:-24])
    assert "limit is 8" in refusal(saved(np.save, np.ones((1,) * 9)))
    assert "save_npz" in refusal(saved(np.save, sp.csr_matrix(np.eye(2))))
    assert "<U1" in refusal(saved(np.save, np.array(["a"])))
    assert "no records" in refusal(saved(np.save, np.zeros(2, [("a", "f4")])))


# ---- .npz ----


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(6, 9), (10, 3), (0, 3)])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_format_of_save_npz(convert, form, shape, compressed):
    x = sp.coo_array(draw_sparse(shape, "f4"))
    stored = x.tobsr((2, 3)) if form == "bsr" else x.asformat(form)
    result = load(convert(saved(sp.save_npz, stored, compressed), ".npz"))
    assert result.format == ("csc" if form == "csc" else "csr")
    assert_same(result, x)


@pytest.mark.parametrize("form", ["bsr", "dia"])
@pytest.mark.parametrize("dtype", ["?", "i1", "f8", "c8"])
def test_padding_is_no_edge(convert, form, dtype):
    x = np.kron(np.eye(2), [[0, 1j if dtype == "c8" else 1], [1, 1]]).astype(dtype)
    stored = sp.bsr_array(x, blocksize=(2, 2)) if form == "bsr" else sp.dia_array(x)
    edges = np.load(convert(saved(sp.save_npz, stored), ".npy", op="edges"))
    assert sorted(edges.tolist()) == np.argwhere(x).tolist()


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_zero_that_was_stored_on_purpose_is_an_edge(convert, form):
    x = sp.coo_array(([0.0, 1], ([0, 1], [0, 2]))).asformat(form)
    assert np.load(convert(saved(sp.save_npz, x), ".npy", op="edges")).tolist() == [[0, 0], [1, 2]]


def test_npz_with_unsorted_repeats_and_odd_members(convert):
    data = np.asfortranarray(draw((3, 2, 2), ">f8"))
    members = {"indices": np.array([1, 0, 1], ">i2"), "indptr": [0, 3], "data": data}
    result = load(convert(saved(np.savez, format="bsr", shape=(2, 4), **members), ".npz"))
    np.testing.assert_array_equal(result.toarray(), np.hstack([data[1], data[0] + data[2]]))


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_a_sparse_vector_is_a_column(convert, form):
    x = sp.coo_array(np.array([0, 2.0, 0, 3])).asformat(form)
    assert np.load(convert(saved(sp.save_npz, x), ".npy")).tolist() == [[0], [2], [0], [3]]


def test_npz_of_one_array(convert):
    x = draw((3, 2))
    assert_same(load(convert(saved(np.savez_compressed, data=x), ".npz")), x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0, 2]}, "element 1 of indices.npy is 2"),
        ({"indices": [0.5, 1]}, "indices.npy: the value 0.5"),
        ({"indices": [0]}, "indices.npy has length 1"),
        ({"indptr": [0, 2, 1]}, "indptr.npy must rise"),
        ({"indptr": [0, 1, 3]}, "indptr.npy must rise"),
        ({"shape": [3, 2]}, "indptr.npy must rise"),
        ({"shape": [2, -2]}, "shape.npy is -2"),
        ({"shape": [2, 2, 2]}, "3 dimensions"),
        ({"format": "lil"}, '"lil"'),
        ({"format": "coo"}, "row.npy is not among"),
        ({"format": "bsr", "data": np.ones((2, 3, 1))}, "do not tile"),
        ({"format": "coo", "row": [0, 0], "col": [0, 0], "shape": [10**12, 1]}, "limit"),
    ],
)
def test_bad_npz_is_refused(refusal, change, message):
    good = {
        "format": "csr",
        "shape": [2, 2],
        "data": [1, 2],
        "indices": [0, 1],
        "indptr": [0, 1, 2],
    }
    assert message in refusal(saved(np.savez, **good | change))


# ---- Writing ----


@pytest.mark.parametrize("op", ["copy", "copy_csc", "copy_rows"])
@pytest.mark.parametrize("ending", [".npy", ".npz", ".mtx", ".mtx.gz", ".mtx.bz2", ".tar.gz"])
def test_every_storage_in_every_format(convert, op, ending):
    x = draw_sparse((6, 5))
    x[[0, 3]] = 0
    written = convert(saved(sp.save_npz, sp.csr_array(x)), ending, op=op)
    if ending == ".tar.gz":
        with tarfile.open(written) as archive:
            result = mmread(archive.extractfile("output/output.mtx").read())
    else:
        result = {".npy": np.load, ".npz": load}.get(ending, mmread)(written)
    assert sp.issparse(result) == (ending != ".npy")
    assert_same(result.toarray() if sp.issparse(result) else result, x)


@pytest.mark.parametrize("op", ["copy", "copy_csc", "copy_rows"])
def test_a_sparse_result_as_npy_has_short_and_long_runs_of_zeros(convert, op):
    rng = np.random.default_rng(13)
    for dtype in ["?", "i2", "u8", "f4", "f8", "c16"] * 3:
        x = np.zeros(rng.choice([0, 1, 7, 300], 2, p=[0.05, 0.15, 0.2, 0.6]), dtype)
        places = rng.integers(max(x.size, 1), size=min(x.size, rng.choice([0, 1, 3, 50])))
        x.flat[places] = draw(places.shape, dtype)
        written = convert(saved(sp.save_npz, sp.csr_array(x)), ".npy", op=op)
        assert_same(np.load(written), x)
        assert written.stat().st_size == len(saved(np.save, x))


# A child starts with its parent's peak, so a small process must be the one to start the command.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.parametrize("op", ["copy", "copy_csc", "copy_rows"])
@pytest.mark.parametrize("ending", [".npy", ".npz", ".mtx", ".tar.gz", None])
def test_a_sparse_result_is_never_dense_in_memory(build, tmp_path, op, ending):
    source, target = tmp_path / "a.mtx", tmp_path / f"x{ending}"
    scipy.io.mmwrite(source, sp.coo_array(([2.5], ([20_000], [7])), shape=(30_000, 30_000)))
    words = [build / "tools/opdock", "run", build / "tests/tools/cli/probe.so", op, source]
    words += ["-o", target] if ending else []
    assert int(subprocess.check_output([sys.executable, "-Sc", PEAK_KIB, *words])) < 100 * 1024
    if ending == ".npy":
        x = np.load(target, mmap_mode="r")
        assert (x.shape, x[20_000, 7], x[19_999:20_002].sum()) == ((30_000, 30_000), 2.5, 2.5)
        target.unlink()


def test_a_dense_array_that_no_file_can_hold_is_refused(refusal):
    text = CLEAN.replace(b"2 3 2", b"2 %d 2" % 2**62)
    assert "use .npz or .mtx" in refusal(text, ending=".npy")


@pytest.mark.parametrize("dtype", DTYPES)
def test_text_loses_no_digit(convert, dtype):
    x = draw((3, 4), dtype)
    if x.dtype.kind in "iu":
        x[0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    if x.dtype.kind == "f":
        x[0] = np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    text = convert(saved(np.save, x), ".mtx").read_bytes()
    assert_same(mmread(text).astype(dtype), x)
    assert_same(np.load(convert(text, ".npy", "--dtype", x.dtype.name)), x)


def test_a_higher_rank_is_no_matrix(refusal):
    assert "use .npy" in refusal(saved(np.save, np.ones((1, 2, 3))), ending=".mtx.gz")


@pytest.mark.parametrize("ending", [".npy", ".npz", ".mtx", ".mtx.bz2"])
@pytest.mark.parametrize(
    ("action", "status"), [(signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ)]
)
def test_a_write_that_fails_or_is_killed_keeps_the_old_file(
    convert, tmp_path, ending, action, status
):
    def limit():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    old = tmp_path / f"output{ending}"
    old.write_text("old")
    message = convert(saved(np.save, draw((20_000,))), ending, status=status, preexec_fn=limit)
    assert status < 0 or f"{old}: cannot write: File too large" in message
    assert old.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [tmp_path / "input", old]


def test_links_and_permissions_survive(convert, tmp_path):
    assert stat.S_IMODE(convert(CLEAN, ".mtx", umask=0o027).stat().st_mode) == 0o640
    real = tmp_path / "real"
    real.touch(mode=0o600)
    (tmp_path / "output.npy").symlink_to(real)
    assert convert(CLEAN, ".npy").is_symlink()
    assert np.load(real).tolist() == CLEAN_VALUES
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize("on_terminal", [False, True])
def test_a_slow_read_shows_progress_only_on_a_terminal(build, on_terminal):
    screen, stderr = pty.openpty() if on_terminal else os.pipe()
    words = [
        build / "tools/opdock",
        "run",
        build / "tests/tools/cli/probe.so",
        "copy",
        "/dev/stdin",
    ]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
    ) as run:
        run.stdin.write(CLEAN + b"\n" * 2**20)  # returns only once the command is reading
        time.sleep(0.35)
        run.communicate()
    os.write(stderr, b".")
    assert run.returncode == 0
    assert (b"reading stdin: 1 MiB" in os.read(screen, 4096)) == on_terminal
    os.close(screen)
    os.close(stderr)


# ---- Real files ----


def as_scipy_can_read(path):
    """SciPy takes no CR alone, no comment among the values, and no vector."""
    text = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(path.suffix, bytes)(
        path.read_bytes()
    )
    banner, *lines = text.splitlines()
    lines = [line.split() for line in lines if line.strip() and not line.strip().startswith(b"%")]
    if b"vector" in banner:
        for fields in lines if b"coordinate" in banner else lines[:1]:
            fields.insert(1, b"1")
    return b"\n".join([banner.replace(b"vector", b"matrix"), *map(b" ".join, lines), b""])


def test_real_files_read_as_scipy_reads_them(convert, refusal, data, tmp_path):
    out_of_range = re.compile("gt_(int64|float|complex)|over64bit|long_double")
    paths = [path for pattern in ("*.mtx*", "*.np[yz]") for path in data.rglob(pattern)]
    assert paths
    for path in paths:
        print(path)
        if "invalid" in path.name or out_of_range.search(str(path.relative_to(data))):
            assert re.search(r": line \d+: ", refusal(path))
            continue
        actual = load(convert(path, ".npz"))
        (tmp_path / "output.npz").unlink()
        read = {".npy": np.load, ".npz": sp.load_npz}.get(path.suffix)
        expected = read(path) if read else mmread(as_scipy_can_read(path))
        assert_same(actual, expected.ravel() if actual.ndim == 1 else expected)
