"""BERT's encoder in `graphc.nn`, with the names that its published weights have."""

import graphc
import graphc.tensor as T
from graphc import nn


class Layer(nn.Module):
    def __init__(self, width, inner, heads, eps):
        self.heads = heads
        self.attention = {
            "self": {name: nn.Linear(width, width) for name in ("query", "key", "value")},
            "output": {"dense": nn.Linear(width, width), "LayerNorm": nn.LayerNorm(width, eps)},
        }
        self.intermediate = {"dense": nn.Linear(width, inner)}
        self.output = {"dense": nn.Linear(inner, width), "LayerNorm": nn.LayerNorm(width, eps)}

    def forward(self, x, mask):
        shape, after = (x.shape[0], x.shape[1], self.heads, -1), self.attention["output"]
        q, k, v = (project(x).reshape(shape).swapaxes(1, 2) for project in self.attention["self"].values())
        mixed = nn.attention(q, k, v, mask[:, None, None, :]).swapaxes(1, 2).reshape(x.shape)
        x = after["LayerNorm"](x + after["dense"](mixed))
        return self.output["LayerNorm"](x + self.output["dense"](nn.gelu(self.intermediate["dense"](x))))


class Bert(nn.Module):
    def __init__(self, config):
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.embeddings = {
            "word_embeddings": nn.Embedding(config["vocab_size"], width),
            "position_embeddings": nn.Embedding(config["max_position_embeddings"], width),
            "token_type_embeddings": nn.Embedding(config["type_vocab_size"], width),
            "LayerNorm": nn.LayerNorm(width, eps),
        }
        sizes = width, config["intermediate_size"], config["num_attention_heads"], eps
        self.encoder = {"layer": [Layer(*sizes) for _ in range(config["num_hidden_layers"])]}

    def forward(self, tokens, mask):
        words, positions, types, norm = self.embeddings.values()
        x = norm(words(tokens) + types(0) + positions(T.arange(tokens.shape[1])))
        for layer in self.encoder["layer"]:
            x = layer(x, mask)
        return x


def make_encoder(config, arrays):
    """Compile a function from tokens and their mask to the last layer's states."""
    graphc.config.floatX = "float32"
    model, tokens, mask = Bert(config), T.lmatrix("tokens"), T.lmatrix("mask")
    graphc.load({key: arrays[key] for key in model.state_dict()}, model)
    return graphc.function([tokens, mask], model(tokens, mask))
