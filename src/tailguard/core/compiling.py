"""Compiling with options that suit many small operations, without touching JAX's global settings."""

from collections.abc import Callable
from typing import Any

import jax

# These kernels take about a microsecond: less than handing one to a library or to another thread.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):
    # The older code generator, which later releases drop, compiles in half the time.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def jit(function: Callable[..., Any], **options: Any) -> Any:
    on_cpu = jax.default_backend() == "cpu"
    return jax.jit(function, compiler_options=_CPU_OPTIONS if on_cpu else None, **options)
