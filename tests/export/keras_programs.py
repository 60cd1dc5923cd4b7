"""Run under `graphc run` with a folder: exports Keras models, each beside some inputs and Keras' outputs."""

import sys

import keras
import numpy as np
import pytest
from keras import backend as K
from keras import layers

import graphc

rng = np.random.RandomState(0)


def save(name, body, draw):
    model = keras.Sequential([*body, layers.Dense(3, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(draw(8), rng.randint(3, size=8))  # So that no bias or statistic is as it began.
    path = f"{sys.argv[1]}/{name}.onnx"
    with pytest.raises(
        graphc.errors.ExportError, match=r"(?s)keras_programs.py.*random draw.*learning_phase"
    ):
        graphc.export_onnx(graphc.function([model.input, K.learning_phase()], model.output), path)
    predict = graphc.function([model.input], model.output, givens={K.learning_phase(): np.uint8(0)})
    graphc.export_onnx(predict, path)
    for batch in (1, 5):
        x = draw(batch)
        np.savez(f"{sys.argv[1]}/{name}_{batch}.npz", x=x, y=model.predict(x))


cnn = [
    layers.Conv2D(4, 3, padding="same", input_shape=(13, 12, 2)),
    layers.BatchNormalization(momentum=0.7),
    layers.Activation("relu"),
    layers.MaxPooling2D(),
    layers.Dropout(0.25),
    layers.ZeroPadding2D(),
    layers.Conv2D(6, 2, strides=2, padding="same", activation="elu"),
    layers.AveragePooling2D(padding="same"),
    layers.Flatten(),
    layers.Dense(8, activation="relu"),
]
save("cnn", cnn, lambda batch: rng.randn(batch, 13, 12, 2).astype("float32"))
lstm = [layers.Embedding(12, 8, mask_zero=True), layers.Dropout(0.2), layers.LSTM(6)]
save("lstm", lstm, lambda batch: rng.randint(12, size=(batch, 3 + batch)).astype("float32"))
