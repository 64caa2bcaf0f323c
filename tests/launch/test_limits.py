"""Input beyond the limits of docs/limits.md."""

import gzip
import os

import pytest
from command import MIB, TINY, pipefit, the_error


def refusal(*arguments):
    return the_error(pipefit(*arguments, "--devices", "cpu", status=2).stderr)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [([0] * 500_001, "500"), ([[[0] * 4000] * 4001], "values")],
    ids=["nodes", "values"],
)
def test_a_graph_with_too_many_parts(nodes, cause, toy):
    toy.graph["training"]["nodes"] = nodes
    toy.save_graph()
    assert cause in refusal("plan", toy.folder).replace(str(toy.folder), "")


def test_a_graph_file_that_is_too_large(toy):
    os.truncate(toy.folder / "graph.json", 257 * MIB)
    assert "256" in refusal("plan", toy.folder).replace(str(toy.folder), "")


def test_a_small_gzip_file_that_would_fill_the_disk(tmp_path):
    data = tmp_path / "data.jsonl.gz"
    data.write_bytes(gzip.compress(b"[1, 2]\n" + b" " * MIB) * 400)
    assert "unpacks to over 200 times its size" in refusal("train", TINY, "--data", data)
