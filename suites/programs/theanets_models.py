"""Train a classifier, a tied autoencoder and three kinds of recurrent network in theanets."""

import numpy as np
import theanets

rng = np.random.RandomState(0)
x, series = rng.randn(16, 6).astype("float32"), rng.randn(4, 5, 3).astype("float32")
models = {
    "classifier": (theanets.Classifier([6, (8, "prelu"), 2]), [x, (x[:, 0] > 0).astype("int32")]),
    "autoencoder": (theanets.Autoencoder([6, (4, "tanh"), (6, "tied")]), [x]),
    **{
        form: (theanets.recurrent.Regressor([3, layer, 3]), [series, series.cumsum(1)])
        for form, layer in {
            "LSTM": (4, "lstm"),
            "clockwork": {"form": "clockwork", "size": 4, "periods": (1, 2)},
            "bidirectional": {"form": "bidirectional", "size": 4, "worker": "gru"},
        }.items()
    },
}
for name, (model, data) in models.items():
    options = {"algo": "rmsprop", "learning_rate": 0.02, "batch_size": len(data[0]), "weight_l2": 0.001}
    losses = [float(training["loss"]) for training, _ in model.itertrain(data, max_updates=5, **options)]
    print(name, losses)
    assert losses[-1] < losses[0]
