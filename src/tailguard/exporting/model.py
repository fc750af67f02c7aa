"""Tracing the function that `act` runs into an ONNX model, and checking that the two agree."""

from typing import Any

import jax
import msgspec
import numpy as np
import onnx
import onnxruntime

from tailguard.core.errors import ExportError
from tailguard.core.spaces import leaf_names
from tailguard.exporting.graph import Graph, Value, declare
from tailguard.exporting.translate import Translator
from tailguard.runs.policy import Policy

_OPSET, _IR_VERSION = 20, 9
_TOLERANCE = 1e-3
_CHECKED = 256


def _inputs(policy: Policy) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """Each input's type, and its shape after the batch axis."""
    codec, task = policy.task.observations, policy.task
    names = leaf_names(codec.space, "observation")
    inputs: dict[str, tuple[Any, tuple[int, ...]]] = {
        name: (np.float32 if discrete is None else np.int64, tuple(map(int, leaf.shape)))
        for name, leaf, discrete in zip(names, codec.leaves, codec.choices, strict=True)
    }
    if policy.noise_size:
        inputs["noise"] = np.float32, (policy.noise_size,)
    if task.memory:
        inputs["history"] = np.float32, (len(task.limits) + 1,)
    return inputs


def _arguments(policy: Policy, values: list[Any]) -> tuple[Any, ...]:
    named, count = dict(zip(_inputs(policy), values, strict=True)), len(policy.task.observations.leaves)
    return values[:count], named.get("noise"), named.get("history")


def build(policy: Policy) -> onnx.ModelProto:
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = {name: (dtype, (batch, *shape)) for name, (dtype, shape) in _inputs(policy).items()}
    traced = jax.make_jaxpr(lambda *values: policy.forward(*_arguments(policy, list(values))))(
        *(jax.ShapeDtypeStruct(shape, np.float32) for _, shape in inputs.values())
    )
    graph = Graph(batch_source=next(iter(inputs)))
    values = [
        Value(name, shape)
        if dtype is np.float32
        else graph.add("Cast", [Value(name, shape)], shape, to=onnx.TensorProto.FLOAT)
        for name, (dtype, shape) in inputs.items()
    ]
    outputs = []
    names = leaf_names(policy.action_space, "action")
    for name, value, kind in zip(names, Translator(graph).run(traced, values), traced.out_avals, strict=True):
        whole = kind.dtype != np.float32
        value = graph.elementwise("Cast", value, to=onnx.TensorProto.INT64) if whole else value
        outputs.append(
            (graph.full(value, kind.shape), declare(name, np.int64 if whole else np.float32, kind.shape))
        )
    model = onnx.helper.make_model(
        graph.finish("policy", [declare(name, *rest) for name, rest in inputs.items()], outputs, root=True),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tailguard",
    )
    onnx.helper.set_model_props(model, {"certificate": msgspec.json.encode(policy.certificate).decode()})
    return model


def _examples(policy: Policy) -> list[np.ndarray]:
    """Inputs spread as the policy's observations were in training."""
    rng, codec, normaliser = np.random.default_rng(0), policy.task.observations, policy.core.normaliser
    spread = np.divide(
        1, normaliser.factor, out=np.zeros_like(normaliser.factor), where=normaliser.factor > 0
    )
    rows = normaliser.mean + spread * rng.normal(size=(_CHECKED, len(spread)))
    values = codec.decode(rows)
    values += [rng.normal(size=(_CHECKED, policy.noise_size))] * bool(policy.noise_size)
    values += [np.abs(rows[:, codec.size :])] * policy.task.memory
    return [value.astype(dtype) for value, (dtype, _) in zip(values, _inputs(policy).values(), strict=True)]


def verify(policy: Policy, model: bytes) -> float:
    """The largest difference from `act`, as a share of the action range. Raises if it is too large."""
    session, codec = onnxruntime.InferenceSession(model), policy.task.actions
    examples, worst = _examples(policy), 0.0
    expected = codec.encode(policy.forward_batch(*_arguments(policy, examples)))
    for rows in (slice(None), slice(1)):
        found = session.run(
            None, {name: value[rows] for name, value in zip(_inputs(policy), examples, strict=True)}
        )
        difference = np.abs(codec.encode(found) - expected[rows]).max() / (1 if codec.counts else 2)
        if not difference <= _TOLERANCE:
            raise ExportError(
                f"The exported model differs from act by {difference:.2g} of the action range, above the "
                f"{_TOLERANCE:g} allowed, so it was not written. The critics may be nearly flat: "
                "train for longer."
            )
        worst = max(worst, float(difference))
    return worst
