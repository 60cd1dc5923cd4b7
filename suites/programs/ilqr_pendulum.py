"""Steer a pendulum by iterative LQR, with the first and second derivatives that ilqr takes from Theano."""

import numpy as np
import theano.tensor as T
from ilqr import iLQR
from ilqr.cost import AutoDiffCost
from ilqr.dynamics import AutoDiffDynamics
from ilqr.examples.pendulum import InvertedPendulumDynamics

angle, speed, torque = T.dscalars("angle", "speed", "torque")
following = T.stack([angle + 0.1 * speed, speed + 0.1 * (torque - T.sin(angle))])
dynamics = AutoDiffDynamics(following, [angle, speed], [torque], hessians=True)
cost = AutoDiffCost(0.01 * torque**2 + (angle - 1) ** 2, 10 * (angle - 1) ** 2, [angle, speed], [torque])
states, _ = iLQR(dynamics, cost, 10, hessians=True).fit(np.zeros(2), np.zeros((10, 1)), n_iterations=5)
print(f"the last angle is {states[-1, 0]:.4f}")
assert abs(states[-1, 0] - 1) < 0.2

batched, state, push = InvertedPendulumDynamics(0.02), np.array([0.6, 0.8, 0.3]), np.array([0.2])
steps = 1e-6 * np.eye(3)
slopes = [(batched.f(state + step, push, 0) - batched.f(state - step, push, 0)) / 2e-6 for step in steps]
np.testing.assert_allclose(batched.f_x(state, push, 0), np.reshape(slopes, (3, 3)).T, atol=1e-6)
