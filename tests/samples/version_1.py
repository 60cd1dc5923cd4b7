"""The program that wrote `version_1.pickle`. That file stands for users' stored models: never rewrite it."""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.core.ops.composite import LogSoftmax, LogSumExp

x, y, rate = T.dmatrix("x"), T.lvector("y"), T.dscalar("rate")
weights = graphc.shared(np.arange(6.0).reshape(3, 2) / 10, "weights")
calls = graphc.shared(np.int32(0), "calls")
calls.default_update = calls + 1
weights.tag.note, weights.trainable = "first layer", True

scores = T.dot(x, weights)
loss = -T.log(T.nnet.softmax(scores))[T.arange(y.shape[0]), y].mean()
step = [(weights, weights - rate * graphc.grad(loss, weights))]
train = graphc.function([x, y, graphc.In(rate, value=0.5)], {"loss": loss, "calls": calls}, updates=step)

others = [
    T.concatenate([x[::-1, 1:], x.astype("float32")], axis=1).reshape((-1,)),
    T.set_subtensor(x[0], T.addbroadcast(x[:1], 0).cumsum(1).dimshuffle(1)),
    T.inc_subtensor(x[[0, 0]], 1),
    x[x > 0],
    x.argmax(1),
    T.argsort(x, 1),
    T.ones_like(x),
    LogSoftmax()(x),
    LogSumExp((1,))(x),
    graphc.gradient.grad_clip(x, -1, 1),
]
model = {
    "weights": weights,
    "train": train,
    "x": x,
    "scores": scores,
    "others": others,
    "parts": [T.TensorType("int8", (True,)), scores.owner, scores.owner.op, graphc.Out(scores)],
}
