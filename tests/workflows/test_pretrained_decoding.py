"""Greedy decoding through one ONNX file gives the tokens that `generate` does."""

import numpy as np
import onnxruntime
import pytest
import torch

from traceready import capture

pytestmark = pytest.mark.pretrained

STEPS = 20
PROMPTS = ["The quickest way to learn is", "Rain", "In the first year of the war, the"]
GREEDY = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None}


class Decoder:
    """A session that hands each `next_NAME` back as `NAME`, starting from an empty cache."""

    def __init__(self, session, batch):
        self.session, self.outputs = session, [one.name for one in session.get_outputs()]
        self.cache = {
            one.name: np.zeros((batch, one.shape[1], 0, one.shape[3]), np.float32)
            for one in session.get_inputs()
            if f"next_{one.name}" in self.outputs and len(one.shape) == 4
        }

    def __call__(self, **tensors):
        feed = {name: tensor.numpy() for name, tensor in tensors.items()} | self.cache
        results = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        self.cache = {name: results[f"next_{name}"] for name in self.cache}
        return torch.tensor(results["logits"][:, -1:].argmax(-1))


def session_of(model, example, folder):
    capture(model, (), "onnx", example, f=folder / "model.onnx")
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]
    return onnxruntime.InferenceSession(folder / "model.onnx")


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_language_model(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def places(mask):
        return (mask.cumsum(-1) - 1).clamp(min=0)

    example = dict(tokenizer(PROMPTS[:2], padding=True, return_tensors="pt"))
    cache = transformers.DynamicCache()
    example |= {"position_ids": places(example["attention_mask"]), "cache": cache}
    session = session_of(model, example, tmp_path)
    assert cache.get_seq_length() == 0
    for batch in 1, 3:
        prompt = tokenizer(PROMPTS[:batch], padding=True, return_tensors="pt")
        step, ids, mask, tokens = (
            Decoder(session, batch),
            prompt.input_ids,
            prompt.attention_mask,
            [],
        )
        for _ in range(STEPS):
            positions = places(mask)[:, -ids.shape[1] :]
            tokens.append(ids := step(input_ids=ids, attention_mask=mask, position_ids=positions))
            mask = torch.cat([mask, torch.ones_like(ids)], 1)
        assert torch.equal(torch.cat(tokens, 1), model.generate(**prompt, **GREEDY)[:, -STEPS:])


def test_the_decoder_of_a_translator(tmp_path):
    transformers, name = pytest.importorskip("transformers"), "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encoded(batch):
        texts = [f"translate English to German: {text}" for text in PROMPTS[:batch]]
        prompt = tokenizer(texts, padding=True, return_tensors="pt")
        start = torch.full((batch, 1), model.config.decoder_start_token_id)
        return prompt, model.get_encoder()(**prompt)[0].detach(), start

    prompt, states, ids = encoded(2)
    cache = transformers.EncoderDecoderCache(*(transformers.DynamicCache() for _ in range(2)))
    example = {"attention_mask": prompt.attention_mask, "encoder_outputs": (states,)}
    session = session_of(model, example | {"decoder_input_ids": ids, "cache": cache}, tmp_path)
    for batch in 1, 3:
        (prompt, states, ids), step, tokens = encoded(batch), Decoder(session, batch), []
        same = {"attention_mask": prompt.attention_mask, "encoder_outputs_0": states}
        for _ in range(STEPS):
            tokens.append(ids := step(decoder_input_ids=ids, **same))
        assert torch.equal(torch.cat(tokens, 1), model.generate(**prompt, **GREEDY)[:, 1:])
