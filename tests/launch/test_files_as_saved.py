"""Files as editors and other systems save them give the results of clean ones."""

import json

import pytest
from command import column, pipefit, the_error, train

FOLDER = "Donn\u00e9es de l'\u00e9t\u00e9 (2)"


def saved_on_windows(path, text, encoding="utf-8-sig"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_cluster_file(encoding, tmp_path):
    def planned(path):
        report = json.loads(pipefit("plan", "gpt", "--devices", path, "--json").stdout)
        return report["devices"], report["examples_per_second"]

    clean = tmp_path / "cluster.json"
    node = {"devices": "8xK80:11995709440B", "host_memory": "12000000000B"}
    clean.write_text(json.dumps({"version": 1, "nodes": [node]}))
    node = {"Devices": "8\u00d7k80:11440MiB", "HOST_MEMORY": "12 GB"}
    text = json.dumps({"Version": 1, "Nodes": [node]}, indent=2, ensure_ascii=False)
    typed = saved_on_windows(tmp_path / FOLDER / "My Cluster.JSON", text, encoding)
    assert planned(typed) == planned(clean)


def test_a_data_file_and_the_folder_of_a_run(toy, tmp_path):
    job = [toy.folder, "--batch", 4]
    expected = train(tmp_path / "clean", *job, "--data", toy.data, "--steps", 4)
    data = saved_on_windows(tmp_path / FOLDER / "Train Set.JSONL", toy.data.read_text() + "\n")
    run = tmp_path / FOLDER / "run {1} 100%"
    train(run, *job, "--data", data, "--steps", 2)
    log = train(run, *job, "--data", data, "--steps", 4, "--resume")
    assert column(log, "loss") == column(expected, "loss")


def test_a_data_file_in_utf16_is_refused_by_name(toy, tmp_path):
    data = saved_on_windows(tmp_path / "wide.jsonl", toy.data.read_text(), "utf-16")
    assert "UTF-16" in the_error(pipefit("train", toy.folder, "--data", data, status=2).stderr)
