"""Fine-tuning pretrained models beside PyTorch. They are downloaded from Hugging Face once."""

from pydoc_data.topics import topics

import pipefit
import pytest
import torch
import transformers as tf

STEPS, BATCH, RATE = 20, 3, 5e-5
LONGEST = 48

# Sentences from Python's language reference, which comes with the interpreter.
SENTENCES = [
    " ".join(words)
    for topic in topics.values()
    for sentence in topic.split(". ")
    if 6 <= len(words := sentence.split()) <= 30
]


def continuing(tokenizer, texts):
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(texts, padding=True, truncation=True, max_length=LONGEST, return_tensors="pt")
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return batch


def shortening(tokenizer, texts):
    batch = tokenizer(
        [f"summarize: {text}" for text in texts],
        text_target=[" ".join(text.split()[::3]) for text in texts],
        padding=True,
        truncation=True,
        max_length=LONGEST,
        return_tensors="pt",
    )
    batch["labels"].masked_fill_(batch["labels"] == tokenizer.pad_token_id, -100)
    return batch


MODELS = {
    "distilbert/distilgpt2": (
        tf.AutoModelForCausalLM,
        {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
        continuing,
        {"input_ids": {1: "source"}},
    ),
    "google-t5/t5-small": (
        tf.AutoModelForSeq2SeqLM,
        {"dropout_rate": 0.0},
        shortening,
        {"input_ids": {1: "source"}, "labels": {1: "target"}},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_fine_tuning_follows_pytorch_and_loads_again(name, tmp_path):
    kind, settings, encode, dynamic = MODELS[name]
    try:
        tokenizer = tf.AutoTokenizer.from_pretrained(name)
        model = kind.from_pretrained(name, **settings).train()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    batches = [encode(tokenizer, SENTENCES[i * BATCH :][:BATCH]) for i in range(STEPS)]
    assert len({batch["input_ids"].shape for batch in batches}) > 5

    graph = pipefit.capture(model, batches[0], dynamic=dynamic)
    dims = {key: (1, LONGEST) for axes in dynamic.values() for key in axes.values()}
    with pipefit.Trainer(graph, devices="3xcpu", stages=3, batch=BATCH, lr=RATE, dims=dims) as run:
        ours = [run.step(batch) for batch in batches]
        state = run.state_dict()
        final = run.evaluate(batches[:1])["loss"]

    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    theirs = []
    for batch in batches:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        theirs.append(loss.item())
    print(f"{name}: at most {max(abs(a - b) for a, b in zip(ours, theirs, strict=True)):.1e} apart")
    assert ours == pytest.approx(theirs, abs=1e-3)

    model.load_state_dict(state)
    model.save_pretrained(tmp_path)
    loaded = kind.from_pretrained(tmp_path)
    assert loaded(**batches[0]).loss.item() == pytest.approx(final, abs=1e-4)
    assert final < ours[0]
