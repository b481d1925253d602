"""Train a classifier of handwritten digits whose hidden layer learns its own activation.

NumPy does the matrix products. The element-wise work is done twice, to compare the times: by one
eltwise formula, and in plain NumPy with the gradients worked out by hand.
"""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import eltwise as ew

HIDDEN, STEPS, LEARNING_RATE, MOMENTUM = 256, 300, 0.2, 0.9


@ew.fuse
def swish(x, bias, beta):
    """Each unit learns its bias, and how sharply it bends."""
    z = x + bias
    return z * ew.sigmoid(beta * z)


class NumPySwish:
    """The same in NumPy: in place where it can be, and keeping what backward can reuse."""

    def __call__(self, x, bias, beta):
        self.z = x + bias
        gate = self.z * -beta
        np.exp(gate, out=gate)
        gate += 1
        self.gate = np.reciprocal(gate, out=gate)
        self.y = self.z * self.gate
        return self.y

    def backward(self, x, bias, beta, *, grad):
        at_logit = 1 - self.gate
        at_logit *= self.y
        at_logit *= grad
        dbeta = np.einsum("ij,ij->j", at_logit, self.z)
        dx = np.multiply(at_logit, beta, out=at_logit)
        dx += np.multiply(self.gate, grad, out=self.gate)
        return dx, dx.sum(axis=0), dbeta


def initial_parameters():
    rng = np.random.default_rng(0)
    first = rng.standard_normal((64, HIDDEN), np.float32) / 64**0.5
    last = rng.standard_normal((HIDDEN, 10), np.float32) / HIDDEN**0.5
    return first, np.zeros(HIDDEN, np.float32), np.ones(HIDDEN, np.float32), last


def train(activation, images, labels):
    """The trained parameters, and the seconds spent in the activation and its gradients."""
    parameters = first, bias, beta, last = initial_parameters()
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    targets = np.eye(10, dtype=np.float32)[labels]
    seconds = 0.0
    for _ in range(STEPS):
        x = images @ first
        start = perf_counter()
        hidden = activation(x, bias, beta)
        seconds += perf_counter() - start

        logits = hidden @ last
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        dlogits = (odds / odds.sum(axis=1, keepdims=True) - targets) / len(images)
        dhidden = dlogits @ last.T

        start = perf_counter()
        dx, dbias, dbeta = activation.backward(x, bias, beta, grad=dhidden)
        seconds += perf_counter() - start

        gradients = images.T @ dx, dbias, dbeta, hidden.T @ dlogits
        for parameter, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
            velocity[:] = MOMENTUM * velocity - LEARNING_RATE * gradient
            parameter += velocity
    return parameters, seconds


def compile_seconds(images):
    """The first calls compile the two kernels, or load them from the disk cache."""
    first, bias, beta, _ = initial_parameters()
    x = images @ first
    start = perf_counter()
    swish.backward(x, bias, beta, grad=swish(x, bias, beta))
    return perf_counter() - start


def main():
    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, random_state=0
    )
    print(f"Compiling, or loading from the cache, once: {compile_seconds(images) * 1e3:.0f} ms")
    print(f"{STEPS} steps on {len(images)} images with {HIDDEN} hidden units:")
    for name, activation in (("eltwise", swish), ("NumPy", NumPySwish())):
        (first, bias, beta, last), seconds = train(activation, images, labels)
        guesses = (activation(test_images @ first, bias, beta) @ last).argmax(axis=1)
        accuracy = np.mean(guesses == test_labels)
        print(f"  {name:8} test accuracy {accuracy:.1%}, element-wise work {seconds * 1e3:4.0f} ms")


if __name__ == "__main__":
    main()
