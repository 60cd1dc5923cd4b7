"""Continue a text with a published GPT-2, after fine-tuning it on a text file if one is given."""

import argparse
import sys
from pathlib import Path

import numpy as np
from pretrained import fetch, positive, read_json, read_tokenizer
from tqdm import tqdm, trange

import graphc
import graphc.tensor as T
from graphc import nn, optim


class Block(nn.Module):
    def __init__(self, width, heads):
        self.ln_1, self.ln_2, self.heads = nn.LayerNorm(width), nn.LayerNorm(width), heads
        self.attn = {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        self.mlp = {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}

    def forward(self, x, remember):
        qkv = self.attn["c_attn"](self.ln_1(x)).reshape(x.shape[0], x.shape[1], 3, self.heads, -1)
        q, k, v = (qkv[:, :, part].swapaxes(1, 2) for part in range(3))
        mixed = nn.attention(q, remember(k), remember(v), causal=True)
        x = x + self.attn["c_proj"](mixed.swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp["c_proj"](nn.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT(nn.Module):
    def __init__(self, config):
        width, self.heads, self.context = config["n_embd"], config["n_head"], config["n_positions"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.h = [Block(width, self.heads) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens, start=0, remember=lambda x: x, last=slice(None)):
        """Give the logits of the next token, after each of `tokens` or only the `last`."""
        x = self.wte(tokens) + self.wpe(start + T.arange(tokens.shape[1]))
        for block in self.h:
            x = block(x, remember)
        return self.ln_f(x[:, last]) @ self.wte.weight.T


def load(config, weights):
    graphc.config.floatX = "float32"
    model, arrays = GPT(config), graphc.load(weights)
    # GPT-2's files hold the transposes of its linear layers, and masks that are not needed.
    arrays = {key.removeprefix("transformer."): x.T if ".c_" in key else x for key, x in arrays.items()}
    graphc.load({key: x for key, x in arrays.items() if key in model.state_dict()}, model)
    return model


def make_reader(model):
    """Compile `read(tokens, start)`, which adds tokens to a key-value cache, and scores the next one."""
    tokens, start, updates = T.lvector("tokens"), T.lscalar("start"), {}
    end, depth = start + tokens.shape[0], model.wte.embedding_dim // model.heads

    def remember(new):
        cache = graphc.shared(np.zeros((model.heads, model.context, depth), "float32"))
        updates[cache] = T.set_subtensor(cache[:, start:end], new[0])
        return updates[cache][None, :, :end]

    logits = model(tokens[None], start, remember, last=-1)[0]
    several, single = (graphc.function([tokens, start], logits, updates=updates) for _ in range(2))
    for place in range(2):  # Once a length has changed, a function has a plan for every length.
        single([0], place)
    return lambda tokens, start: (single if len(tokens) == 1 else several)(tokens, start)


def generate(read, tokens, count, temperature=0.0, seed=0):
    rng, start = np.random.default_rng(seed), 0
    for _ in range(count):
        logits = read(np.array(tokens, "int64"), start)
        if temperature:  # The largest of logits plus Gumbel noise is a draw from their softmax.
            logits = logits + temperature * rng.gumbel(size=len(logits))
        start, tokens = start + len(tokens), [int(logits.argmax())]
        yield tokens[0]


def make_trainer(model, rate):
    batch = T.lmatrix("batch")
    loss = nn.cross_entropy(model(batch[:, :-1]), batch[:, 1:])
    return graphc.function([batch], loss, updates=optim.adamw(loss, model.parameters(), rate))


def fine_tune(model, tokens, options):
    length = min(options.length, model.context, len(tokens) - 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.array(tokens, "int64"), length + 1)
    rate = optim.cosine_schedule(options.rate, options.steps, warmup=options.steps // 10)
    train, rng, losses = make_trainer(model, rate), np.random.default_rng(0), []
    for _ in (progress := trange(options.steps, desc="fine-tuning", disable=None)):
        losses.append(train(windows[rng.integers(len(windows), size=options.batch_size)]))
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    print(f"first loss {losses[0]:.3f}, last loss {losses[-1]:.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The best way to learn", help="the text to continue")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a folder")
    parser.add_argument("--tokens", type=positive, default=40, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--train", type=Path, metavar="FILE", help="UTF-8 text to fine-tune on")
    parser.add_argument("--steps", type=positive, default=100, help="of fine-tuning")
    parser.add_argument("--batch-size", type=positive, default=4, help="passages in a step")
    parser.add_argument("--length", type=positive, default=128, help="tokens in a passage")
    parser.add_argument("--rate", type=float, default=1e-4, help="the highest learning rate")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the weights here, for --weights")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="start from what --save wrote")
    options = parser.parse_args()
    config, weights, words = fetch(options.model, "config.json", "model.safetensors", "tokenizer.json")
    model, tokenizer = load(read_json(config), weights), read_tokenizer(words)
    if not 0 < len(prompt := tokenizer.encode(options.prompt).ids) <= model.context - options.tokens + 1:
        parser.error(f"give a prompt, which with --tokens may come to {model.context} tokens")
    if options.weights:
        graphc.load(options.weights, model)
    if options.save:  # Saving now finds a bad path before any time is spent.
        graphc.save(options.save, model)
    if options.train:
        if len(text := tokenizer.encode(options.train.read_text("utf-8-sig")).ids) < 2:
            parser.error(f"{options.train} has too little text to train on")
        fine_tune(model, text, options)
        if options.save:
            graphc.save(options.save, model)
    tokens = generate(make_reader(model), prompt, options.tokens, options.temperature)
    tokens = list(tqdm(tokens, "generating", options.tokens, leave=False, unit="token", disable=None))
    print(tokenizer.decode(prompt + tokens, skip_special_tokens=False))


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError, graphc.errors.CheckpointError) as error:
        sys.exit(str(error))
