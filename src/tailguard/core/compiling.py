"""Compiling with options that suit many small operations, without touching JAX's global settings."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import xla_metadata_call
from jaxlib import xla_client

# These kernels take about a microsecond: less than handing one to another thread.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
}
# Without this, a resumed run would drift from an unbroken one.
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}


def near_device() -> Any:
    """The CPU, where JAX would prefer an accelerator: that only delays a few actions that the host awaits."""
    if jax.default_backend() == "cpu" or "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
        return None
    return jax.local_devices(backend="cpu")[0]


@functools.cache
def prompt_device() -> Any:
    """A CPU that computes in the caller's thread, where JAX's own would wake another and wait for it."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


def as_one_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For arrays so small that going from one kernel to the next costs more than the arithmetic."""
    return xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)


def jit(function: Callable[..., Any], device: Any = None, **options: Any) -> Any:
    """Compiles for `device`, or else for the one that JAX prefers."""

    @functools.wraps(function)
    def in_full_precision(*arguments: Any) -> Any:
        # A GPU's default products keep three digits: too few for the solver's bound on its gap.
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    if device:
        options["out_shardings"] = jax.sharding.SingleDeviceSharding(device)
    platform = device.platform if device else jax.default_backend()
    return jax.jit(
        function if platform == "cpu" else in_full_precision,
        compiler_options={"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(platform),
        **options,
    )
