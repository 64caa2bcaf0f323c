"""Tiny built-in jobs and their batches. It does not import torch, so that scripts start quickly."""

import numpy as np
import pipefit

GPT = "gpt:layers=3,width=16,heads=2,vocab=32,context=12"
SEQ2SEQ = "seq2seq:layers=1,width=8,heads=2,ffn=16,vocab=20,dropout=0.1"


def trainer(model=GPT, **settings):
    return pipefit.Trainer(model, **{"devices": "cpu", "threads": 1, "batch": 4} | settings)


def tokens(seed=0, examples=4, length=12):
    ids = np.random.default_rng(seed).integers(0, 32, (examples, length + 1))
    return {"input_ids": ids[:, :-1].copy(), "labels": ids[:, 1:].copy()}


def losses(job, steps=3):
    return [job.step(tokens(seed)) for seed in range(steps)]
