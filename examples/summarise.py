"""Fine-tunes a Hugging Face summariser on JSON Lines of {"text": ..., "summary": ...}.

./run python examples/summarise.py articles.jsonl --out summariser
./run mpirun -np 4 python examples/summarise.py articles.jsonl --out summariser
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pipefit
import torch
from torch.utils.data import DataLoader, random_split
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--out", required=True, help="a folder for from_pretrained")
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--prefix", default="summarize: ", help="put before each text, as T5 expects")
parser.add_argument("--source", type=int, default=512, help="texts are cut to this many tokens")
parser.add_argument("--target", type=int, default=128, help="and summaries to this many")
parser.add_argument("--devices", default="auto")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--lr", type=float, default=1e-4)
args = parser.parse_args()

torch.manual_seed(0)  # Under mpirun, every rank must draw the same batches.
tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForSeq2SeqLM.from_pretrained(args.model)


def collate(records: list[dict[str, str]]) -> dict[str, torch.Tensor]:
    """Pads only to the batch's longest text, so that a short batch takes less time."""
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    texts = tokenizer([args.prefix + r["text"] for r in records], max_length=args.source, **options)
    sums = tokenizer(text_target=[r["summary"] for r in records], max_length=args.target, **options)
    labels = sums.input_ids.masked_fill(sums.attention_mask == 0, -100)
    return {"input_ids": texts.input_ids, "attention_mask": texts.attention_mask, "labels": labels}


with args.data.open(encoding="utf-8-sig") as lines:
    records: Any = [json.loads(line) for line in lines if line.strip()]
if len(records) < 2:
    parser.error(f"{args.data} needs at least two records, since some are held out.")
held_out = max(1, len(records) // 20)
training, validation = random_split(records, [len(records) - held_out, held_out])
loader = DataLoader(training, args.batch, shuffle=True, collate_fn=collate)

dynamic = {"input_ids": {1: "source"}, "attention_mask": {1: "source"}, "labels": {1: "target"}}
graph = pipefit.capture(model, collate(records[:2]), dynamic=dynamic)
with pipefit.Trainer(
    graph,
    devices=args.devices,
    batch=args.batch,
    dims={"source": (1, args.source), "target": (1, args.target)},
    lr=args.lr,
    lr_schedule="linear",
    steps=args.epochs * len(loader),
    clip=1.0,
) as trainer:
    say = print if trainer.rank == 0 else lambda *_: None
    say(trainer.plan)
    say("against PyTorch:", trainer.check(collate(records[:2])))
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            loss = trainer.step(batch)
            say(f"step {trainer.steps_taken}: loss {loss:.4f}")
        result = trainer.evaluate(DataLoader(validation, args.batch, collate_fn=collate))
        say(f"epoch {epoch}: held-out loss {result['loss']:.4f}")
    model.load_state_dict(trainer.state_dict())

if trainer.rank == 0:
    model.save_pretrained(args.out)
    tokenizer.save_pretrained(args.out)
