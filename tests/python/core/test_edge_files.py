"""Graph.read, on edge lists as libraries and spreadsheets write them."""

import bz2
import gzip
import io
import lzma
import os
import random
import re
import tarfile
import threading

import numpy as np
import opdock
import pytest

SRC, DST, WEIGHTS = [4, 0, 4, 2], [1, 3, 1, 2], [1.5, -2.0, 0.25, 1e-3]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "edges"


@pytest.fixture
def read(path):
    def run(text, *args, **options):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return opdock.Graph.read(path, *args, **options)

    return run


def ends(graph):
    return [array.tolist() for array in graph.edges()]


def rows(form, ending="\n"):
    return "".join(form.format(*row) + ending for row in zip(SRC, DST, WEIGHTS, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        rows("{} {}"),
        rows("{} {}")[:-1],
        rows("  {}   {} \t# note", "\r"),
        rows("\t{}\t\t{}"),
        rows('"{}" , "{}",,', "\r\n,,\r\n"),
        rows("{}|{}"),
        rows("{}.0,{:.18e}"),
        rows("{},00;00{}"),
        "\ufeffnode_1,node_2\n" + rows("{},{}"),
        "源,目标\n" + rows("{},{}"),
        "Citing paper\tCited paper\n" + rows("{}\t{}"),
        "% asym unweighted\n% 4 5 5\n" + rows("{} {}"),
        "# Directed graph\n# Nodes: 5 Edges: 4\n# FromNodeId\tToNodeId\n" + rows("{}\t{}"),
        '"# edges, from a to b",\n' + rows("{},{}"),
        "Citations of 2024,\n\nFrom,To\n" + rows("{},{}"),
        "target,source\n" + rows("{1},{0}"),
        "Label,Source,Target,Type\n" + rows('"a, ""b""",{},{},Directed'),
        "source\ttarget\tlabel\n" + rows("{}\t{}\tis a friend"),
    ],
)
def test_a_saved_file_gives_the_graph_of_a_clean_one(read, text):
    graph = read(text)
    assert (graph.shape, ends(graph)) == ((5, 5), [SRC, DST])
    with pytest.raises(opdock.Error, match=r"no weights|expected the weight|several columns"):
        read(text, weights=True)


@pytest.mark.parametrize(
    "text",
    [
        rows("{} {} {}"),
        rows("{}\t{}\t{:e}"),
        rows("{} {} {}").replace(".", ","),
        rows("{},{},{{'colour': 'a, }}', 'x': {{'weight': 9}}, 'weight': {}}}"),
        "sep=;\r\n" + rows("{};{};{};", "\r\n").replace(".", ","),
        "a,b,c\n" + rows("{},{},{}"),
        "from,to,rating\n" + rows('{},{},"{}"').replace(".", ","),
        "source,weight,target\n" + rows("{0},{2},{1}"),
        "Source,Target,Type,Id,Label,Weight\n" + rows("{},{},Directed,7,,{}"),
    ],
)
def test_weights_follow_the_edges(read, text):
    graph, weights = read(text, weights=True)
    assert (ends(graph), weights.tolist()) == ([SRC, DST], WEIGHTS)
    assert ends(read(text)) == [SRC, DST]


def test_whole_weights_stay_exact(read):
    weights = read(f"5 1 {2**63 - 1}\n1 0 -3\n", weights=True)[1]
    assert (weights.dtype, weights.tolist()) == (np.int64, [2**63 - 1, -3])
    assert read("5 1 7\n1 0 .5\n2 2 inf\n", weights=True)[1].tolist() == [7, 0.5, np.inf]


def test_what_pandas_writes(read):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"source": SRC, "target": DST, "weight": WEIGHTS})
    bare, german = {"header": False, "index": False}, {"sep": ";", "decimal": ",", "quoting": 1}
    for options in {}, {"sep": "\t"}, bare, german:
        for saved in frame, frame.astype(float):
            graph, weights = read(saved.to_csv(**options), weights=True)
            assert (ends(graph), weights.tolist()) == ([SRC, DST], WEIGHTS)
    for options in {}, {"header": False}, {"sep": "\t"}:
        text = pd.DataFrame(np.array([SRC, DST]).T).to_csv(**options)
        with pytest.raises(opdock.Error, match=r"index column|has 3 columns"):
            read(text)
        assert ends(read(text, columns="index,source,target")) == [SRC, DST]


@pytest.mark.parametrize("dtype", [int, float])
def test_the_index_of_a_rearranged_frame_is_not_taken_for_sources(read, dtype):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(np.random.default_rng(0).integers(30, size=(20, 2)).astype(dtype))
    for saved in frame, frame[frame[0] > 10], frame[5:], frame.sort_values(1):
        text = saved.to_csv(header=False)
        with pytest.raises(opdock.Error, match="index column"):
            read(text)
        assert ends(read(text, columns="index,source,target")) == saved.T.values.tolist()
    frame.insert(0, "sources", [0, *range(1, 18), 19, 19])
    assert read(frame.to_csv(header=False, index=False)).num_edges == 20


def test_what_pandas_leaves_without_a_name(read):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"source": SRC, "target": DST, "weight": WEIGHTS})
    for options in {"sep": " "}, {"index_label": False}, {"header": False}:
        text = frame.to_csv(**options)
        with pytest.raises(opdock.Error, match='"index,source,target,weight"'):
            read(text)
        assert ends(read(text, columns="index,source,target,weight")) == [SRC, DST]
    with pytest.raises(opdock.Error, match=r"line 1: .*pandas numbers the columns"):
        read(frame.set_axis(range(3), axis=1).to_csv(index=False))
    assert (
        read("0,1,2\n4,1,2\n4,1,0.5\n").num_edges == read("0,1,2.0\n" * 3 + "4,1,.5").num_edges - 1
    )
    graph, counts = read(frame.groupby(["source", "target"]).size().to_csv(), weights=True)
    assert (ends(graph), counts.tolist()) == ([[0, 2, 4], [3, 2, 1]], [1, 1, 2])


def test_a_name_in_place_of_true_does_not_give_another_column(read):
    with pytest.raises(opdock.Error, match="weights must be True or False, not 'time'"):
        read("source,target,weight,time\n4,1,2,9\n", weights="time")


def test_cora_as_it_is_published(data):
    path = data / "graphs" / "cora" / "cora.cites"
    graph, ids = opdock.Graph.read(path, relabel=True)
    assert graph.shape == (2708, 2708)
    assert np.array_equal(ids[np.array(graph.edges())].T, np.loadtxt(path, np.int64))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_networkx_writes(path, delimiter):
    nx = pytest.importorskip("networkx")
    graph = nx.gnm_random_graph(30, 80, seed=1, directed=True)
    nx.write_edgelist(graph, path, delimiter=delimiter)
    expected = np.array(graph.edges).T.tolist()
    assert ends(opdock.Graph.read(path)) == expected
    for k, (u, v) in enumerate(graph.edges):
        graph[u][v].update(label="it's, {odd", weight=[k, k / 7, np.float64(k / 3)][k % 3])
    for write in nx.write_edgelist, nx.write_weighted_edgelist:
        write(graph, path, delimiter=delimiter)
        found, weights = opdock.Graph.read(path, weights=True)
        assert ends(found) == expected
        assert weights.tolist() == [weight for *_, weight in graph.edges(data="weight")]
    nx.write_edgelist(graph, path, delimiter=delimiter, data=False)
    assert ends(opdock.Graph.read(path)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        ("4,1,1,5\n", "line 1: .* has 4. If no decimal comma"),
        ("source,target,weight\n4,1,2\n4,1,1,5\n", "line 3: .* but line 1 has 3; a decimal comma"),
        ("4 1\n2 3 5\n", "line 2: .* has 3 columns, but line 1 has 2"),
        ("4 1\n2", "line 2: .*cut short"),
        ("4 1 {}\n2 3 {'wei", "line 2: .*cut short"),
        ('4,1\n"2,3\n', "line 2: .*inside quotes"),
        ("4,1\n,3\n", "line 2: the source is missing"),
        ("4,1\n#N/A,3\n", 'line 2: .*found "#N/A"'),
        ("#REF!,3\n4,1\n", "line 1: .*header or a damaged edge"),
        ("4,1\n1.23E+15,2\n", "line 2: .*may have been rounded"),
        ("4,1\n9007199254740993.0,2\n", "line 2: .*may have been rounded"),
        ("4;1\n1.000;2\n", "line 2: .*thousands separator"),
        ('4,1\n"1,234",2\n', "line 2: .*thousands separator"),
        ("1 234\t5\n", "line 1: .*columns or thousands"),
        ("4 1\n2.5 2\n", "line 2: .*must be a whole number"),
        ("4 1\n2 -1\n", "line 2: the target is -1, but an id cannot be negative"),
        (f"4 {2**64}\n", "line 1: .*past the largest id"),
        ("alice bob\ncarol dan\n", "line 1: .*number them first"),
        ("alice bob\n", "line 1: .*number them first"),
        ("source,target\nalice,bob\n", "line 2: .*number them first"),
        ("O 1\n2 3\n", "line 1: .*header or a damaged edge"),
        ("NA,NA\n2,3\n", "line 1: .*header or a damaged edge"),
        ("4 1 2x\n", "line 1: expected the weight"),
        ("4\n1\n", "line 1: .*one column"),
        ("a b\n1 2 3\n", "line 1: .*2 names, but line 2 has 3 columns"),
        (",a,b\n0,4,1\n", "line 1: .*index column"),
        (",0,1\n0,4,1\n", "line 1: .*index column"),
        ("id,a,b\n7,4,1\n", "line 1: .*index column"),
        ("0,4,1\n1,0,3\n", "line 1: .*index column"),
        ("n,a,b\n1,4,1\n2,0,3\n", "line 2: .*index column"),
        ("target_gene,source_gene\n4,1\n", "line 1: .*another order"),
        ("a,weight,b\n4,1,2\n", "line 1: .*another order"),
        ("# target source\n4 1\n", "line 1: .*another order"),
        ("tag,source,target\n#a,4,1\n", "line 2: .*an edge or a comment"),
        ("# Nodes: 5 Edges: 3\n4 1\n", "line 1: .*promises 3 edges, but the file has 1"),
        (f"# Nodes: {10**12} Edges: 1\n4 1\n", "line 1: .*out of all proportion"),
        (f"4 1\n0 {10**9}\n", "line 2: .*out of all proportion .*relabel=True"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 0\n", "line 1: .*Matrix Market"),
        ("3 3 2\n1 2 .5\n3 1 4\n", "line 1: .*Matrix Market file whose banner"),
        ("3 3 2\n1 2\n3 1\n", "line 2: .*Matrix Market file, its banner"),
        ("3 2\n0 1\n1 2\n", "line 1: .*numbers of nodes and edges"),
        ("0,1,0\n1,0,1\n0,1,0\n", "line 1: .*adjacency matrix"),
        ("0.0 1.0 0.0\n1.0 0.0 1.0\n0.0 1.0 0.0\n", "line 1: .*adjacency matrix"),
        pytest.param("4 1\n" + "7" * 2**19, "line 2: the line is longer", id="long"),
        ("4 1\n".encode("utf-16"), "the text is UTF-16"),
        (b"\x28\xb5\x2f\xfd", "expected text, but this is an archive"),
        (b"PK\3\4", "expected text, but this is an archive, a workbook"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, path, text, message):
    with pytest.raises(opdock.Error, match=f"^{re.escape(str(path))}: {message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4;1;1,234\n4;1;7\n", "line 1: .*fraction or have a thousands separator"),
        ("4;1;1.234\n4;1;7\n", "line 1: .*fraction or have a thousands separator"),
        ("4;1;1.234\n4;1;7,5\n", 'line 2: .*but line 1 has "1.234"'),
        ("4 1 {}\n4 1 {'weight': 2}\n", "line 1: the edge has no weight, but that of line 2"),
        ("4 1 {'cost': 2}\n4 1 {'cost': 3}\n", "line 1: the edge has no weight"),
        ("4 1 friend\n4 1 foe\n", "line 1: expected the weight"),
        ("from,to,weight\n4,1,\n4,1,\n", "line 2: the edge has no weight"),
        ("from,to,rating,time\n4,1,2,9\n4,1,3,9\n", "line 1: several columns may hold"),
        ("4,1,2\n4,1,\n", "line 2: the edge has no weight"),
    ],
)
def test_doubtful_weights_are_refused_only_if_they_are_wanted(read, text, message):
    assert ends(read(text)) == [[4, 4], [1, 1]]
    with pytest.raises(opdock.Error, match=message):
        read(text, weights=True)


@pytest.mark.parametrize(
    ("most", "more"), [("source,target" + ",x" * 62, ",x"), ("source,target," + "x" * 4082, "x")]
)
def test_the_names_of_columns_have_a_limit(read, most, more):
    def row(names):
        return "2" + ",1" * names.count(",") + "\n"

    assert read(f"{most}\n{row(most)}").shape == read(row(most), columns=most).shape == (3, 3)
    with pytest.raises(opdock.Error, match=r"line 1: .* limit of 64 names in 4096 bytes"):
        read(f"{most}{more}\n{row(most + more)}")
    with pytest.raises(opdock.Error, match="limit of 64 names in 4096 bytes"):
        read(row(most + more), columns=most + more)


def test_columns_settle_a_doubt(read):
    graph, weights = read(rows("{} {} {} 1700"), columns="source,target,weight,time", weights=True)
    assert (ends(graph), weights.tolist()) == ([SRC, DST], WEIGHTS)
    assert ends(read("3 2\n0 1\n1 2\n", columns="target,source")) == [[2, 1, 2], [3, 0, 1]]
    with pytest.raises(opdock.Error, match="header or a damaged edge"):
        read(",0,1\n,2,3\n", columns=",source,target")
    with pytest.raises(opdock.Error, match="one source and one target"):
        read("0 1\n", columns="a,b")


def test_the_number_of_nodes(read):
    assert read("4 1\n", 9).shape == (9, 9)
    assert read("4 1\n", num_src=5, num_dst=2).shape == (5, 2)
    assert read("# Nodes: 7 Edges: 1\n4 1\n").shape == (7, 7)
    assert read("", 3).in_degrees().tolist() == [0, 0, 0]
    assert [len(part) for part in read("from,to\n", relabel=True, weights=True)[1:]] == [0, 0]
    for options, message in [
        ({"num_nodes": 4}, "line 2: the source is 4, but there are 4 nodes"),
        ({"num_nodes": 0}, "line 1: the source is 0, but there are 0 nodes"),
        ({"num_nodes": -1}, "sizes must be from 0"),
        ({"num_src": 5}, "both num_src and num_dst"),
        ({"num_nodes": 5, "relabel": True}, "give no number of nodes"),
    ]:
        with pytest.raises(opdock.Error, match=message):
            read("0 0\n4 1\n", **options)


def test_an_inferred_number_of_nodes_has_one_limit(read):
    most = 2**24 + 16
    assert read(f"0 {most - 1}").num_dst == opdock.Graph.from_edges([0], [most - 1]).num_dst == most
    with pytest.raises(opdock.Error, match="out of all proportion"):
        read(f"0 {most}")
    with pytest.raises(opdock.Error, match=f"numpy.unique.*num_nodes={most + 1}"):
        opdock.Graph.from_edges([0], [most])
    assert opdock.Graph.from_edges([most], [0], num_src=most + 1, num_dst=1).num_edges == 1


@pytest.mark.parametrize("bits", [10, 31, 32, 63, 64])
def test_relabelling_agrees_with_numpy_across_many_windows(read, bits):
    rng = random.Random(bits)
    pool = [2**bits - 1, *(rng.getrandbits(rng.randint(1, bits)) for _ in range(3000))]
    pairs = [(rng.randrange(9), 3) for _ in range(2000)]
    pairs += [rng.choices(pool, k=2) for _ in range(30000)] + [pool[:2]]
    endings = rng.choices(["\n", "\r\n", "\r", " \n\n", "\n# note\n"], k=len(pairs))
    text = "".join(f"{u} {v} {k}{endings[k]}" for k, (u, v) in enumerate(pairs))
    graph, ids, weights = read(text, relabel=True, weights=True)
    expected, numbers = np.unique(np.array(pairs, np.uint64).T, return_inverse=True)
    assert ids.dtype == (np.uint64 if bits == 64 else np.int64)
    assert (ids.tolist(), graph.num_dst) == (expected.tolist(), len(expected))
    assert np.array_equal(graph.edges(), numbers.reshape(2, -1))
    assert np.array_equal(weights, np.arange(len(pairs)))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_files_are_read_whole_or_refused(read, module):
    first, second = (module.compress(text) for text in (b"7 1\n" * 50000, b"2 3\n"))
    assert read(first + second + bytes(8)).in_degrees()[:4].tolist() == [0, 50000, 0, 1]
    for damaged in first[:-1], first + second[:-5], first + b"?" + second[1:]:
        with pytest.raises(opdock.Error, match="damaged or cut short"):
            read(damaged)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tar_file_is_refused_however_it_is_compressed(path, mode):
    member = tarfile.TarInfo("edges.txt")
    member.size = 4
    with tarfile.open(path, mode) as archive:
        archive.addfile(member, io.BytesIO(b"4 1\n"))
    with pytest.raises(opdock.Error, match="this is an archive"):
        opdock.Graph.read(path)


def test_a_file_may_inflate_only_so_far(read):
    with pytest.raises(opdock.Error, match="inflates beyond the limit"):
        read(gzip.compress(b"#" * 2**17 + b"\n") * 2000)


def test_a_pipe_is_read_and_a_missing_file_raises_as_usual(path):
    with pytest.raises(FileNotFoundError):
        opdock.Graph.read(path)
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[gzip.compress(b"4 1\n")])
    writer.start()
    assert ends(opdock.Graph.read(str(path))) == [[4], [1]]
    writer.join()
