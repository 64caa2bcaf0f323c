"""A small model folder, written as docs/formats.md says, and the same model in NumPy.

Each token is looked up in a table, scaled by a constant, passed through square layers, and compared
with the table again.
"""

import json

import numpy as np
from safetensors.numpy import save_file

VOCAB, LAYERS, IGNORED = 11, 4, -100
TABLE, HEAD = "body.table.weight", "head.weight"
SQUARES = [f"body.layers.{i}.weight" for i in range(LAYERS)]


def forward_pass(width):
    nodes = []

    def node(op, inputs, layer, outputs=1, **attributes):
        first = sum(len(earlier["out"]) for earlier in nodes)
        numbers = list(range(first, first + outputs))
        nodes.append({"out": numbers, "op": op, "in": inputs, "with": attributes, "layer": layer})
        return first

    rows = "batch*length"
    ids = node("reshape", ["input:input_ids"], "body.table", shape=[rows])
    x = node("embedding", [f"weight:{TABLE}", ids], "body.table")
    scale = node("broadcast", ["weight:scale"], "body.table", shape=[rows, width])
    x = node("mul", [x, scale], "body.table")
    for name in SQUARES:
        layer = name.removesuffix(".weight")
        x = node("tanh", [node("matmul", [x, f"weight:{name}"], layer)], layer)
    logits = node("matmul", [x, node("permute", [f"weight:{TABLE}"], "head", axes=[1, 0])], "head")
    targets = node("reshape", ["input:labels"], "head", shape=[rows])
    losses = node("cross_entropy", [logits, targets], "head", outputs=2)
    below = node("fill", [], "head", dtype="int64", shape=[rows], value=-1.0)
    counts = node("cast", [node("less", [below, targets], "head")], "head", dtype="float32")
    total, count = (node("sum", [v], "head", begin=[0], end=[1]) for v in (losses, counts))
    graph = {"nodes": nodes, "loss": [{"sum": total, "count": count}]}
    return graph, {"logits": logits, "targets": targets}


def toy_graph(width):
    def weight(name, shape, kind="parameter", dtype="float32", **more):
        facts = {"name": name, "dtype": dtype, "shape": shape, "kind": kind, "start": "stored"}
        return {**facts, "trainable": kind == "parameter", **more}

    tokens = {"dtype": "int64", "shape": ["batch", "length"], "classes": VOCAB}
    graph, predictions = forward_pass(width)
    return {
        "format": "pipefit graph",
        "version": 1,
        "name": "toy",
        "dimensions": [{"name": "length", "smallest": 2, "default": 9, "largest": 64}],
        "conditions": [],
        "inputs": [
            {"name": "input_ids", **tokens},
            {"name": "labels", **tokens, "ignored": IGNORED, "padding": IGNORED},
        ],
        "weights": [
            weight(TABLE, [VOCAB, width], aliases=[HEAD]),
            *(weight(name, [width, width]) for name in SQUARES),
            weight("steps", [], "buffer", "int64", increment=1),
            weight("scale", [1, width], "constant"),
        ],
        "training": {**graph, "averages": []},
        "evaluation": {**graph, **predictions},
    }


class Toy:
    def __init__(self, folder, width=8):
        random = np.random.default_rng(0)

        def normal(*shape):
            return random.standard_normal(shape, np.float32)

        self.folder, self.graph, self.scale = folder, toy_graph(width), normal(1, width)
        self.state = {name: normal(width, width) / width**0.5 for name in SQUARES}
        self.state |= {TABLE: normal(VOCAB, width), "steps": np.array(40)}
        folder.mkdir()
        self.save_graph()
        save_file(self.state, folder / "model.safetensors")
        save_file({"scale": self.scale}, folder / "constants.safetensors")

        self.examples = [
            {
                "input_ids": random.integers(VOCAB, size=length).tolist(),
                "labels": [IGNORED, *random.integers(VOCAB, size=length - 1).tolist()],
            }
            for length in random.integers(2, 10, size=23)
        ]
        self.data = folder.parent / "data.jsonl"
        self.data.write_text("".join(json.dumps(example) + "\n" for example in self.examples))

    def save_graph(self):
        (self.folder / "graph.json").write_text(json.dumps(self.graph))

    def evaluation(self, state=None):
        """What `pipefit eval --json` must print."""
        state = state or self.state
        ids, labels = (
            np.concatenate([example[name] for example in self.examples])
            for name in ("input_ids", "labels")
        )
        ids, labels = ids[labels != IGNORED], labels[labels != IGNORED]
        table = state[TABLE].astype(np.float64)
        x = table[ids] * self.scale
        for name in SQUARES:
            x = np.tanh(x @ state[name])
        logits = x @ table.T
        losses = np.logaddexp.reduce(logits, axis=1) - logits[range(len(labels)), labels]
        accuracy = np.mean(logits.argmax(1) == labels)
        return {"loss": losses.mean(), "accuracy": accuracy, "examples": len(self.examples)}
