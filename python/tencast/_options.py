"""ONNX Runtime's options. Each is heeded, is a hint, gives a warning, or is refused."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from tencast._native import Error, Flag
from tencast._unheeded import check_entry, warn_ignored, warn_of_entry


class GraphOptimizationLevel(enum.IntEnum):
    """A hint: Tencast always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """A hint: kernels run in turn, each on every thread."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """A hint: kernels run in an order that needs little memory."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _warn_of_logging(severity: object) -> None:
    if severity in (0, 1):  # Verbose, and informative.
        warn_ignored(f"the log severity {severity}", "Tencast logs nothing")


def set_default_logger_severity(severity: int, /) -> None:
    """Warns if it asks for more than warnings and errors."""
    _warn_of_logging(severity)


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """A hint, which matters only at the severity 0."""


def disable_telemetry_events() -> None:
    """Tencast never sends any."""


def enable_telemetry_events() -> None:
    warn_ignored("enable_telemetry_events", "Tencast sends nothing")


def set_seed(seed: int, /) -> None:
    warn_ignored("set_seed", "a random operator repeats its numbers only with a `seed` attribute")


def _refuse_weights(method: str) -> NoReturn:
    raise Error(
        f"{method} is not supported: Tencast takes weights only from the model and its external "
        "data. Save them there, or make them inputs and give them as `constants`"
    )


@dataclass(slots=True)
class SessionOptions:
    """A session warns, as it opens, of each option that asks for what Tencast does not do."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _dims: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, Mapping[str, str]]] = field(
        default_factory=list, init=False, repr=False
    )
    # What was asked for, and why it is not done.
    _ignored: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _cancel: Flag = field(default_factory=Flag, init=False, repr=False, compare=False)

    def add_free_dimension_override_by_name(self, name: str, value: int, /) -> None:
        """Fixes the dimension `name`, if the model has it."""
        self._dims[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int, /) -> None:
        self._ignored[f"the override of {denotation!r}"] = "fix a dimension by its name, in `dims`"

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        check_entry(key)
        self._config[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._config[key]

    def set_load_cancellation_flag(self, value: bool, /) -> None:
        """While it is set, a session that is opening with these options fails."""
        self._cancel.is_set = bool(value)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_provider_for_devices(self, devices: object, options: Mapping[str, str], /) -> None:
        self._choose_devices()

    def set_provider_selection_policy(self, policy: object, /) -> None:
        self._choose_devices()

    def set_provider_selection_policy_delegate(self, delegate: object, /) -> None:
        self._choose_devices()

    def register_custom_ops_library(self, path: str, /) -> None:
        self._ignored[f"the library {path!r}"] = "Tencast loads no custom operators"

    def add_initializer(self, name: str, value: object, /) -> NoReturn:
        _refuse_weights("add_initializer")

    def add_external_initializers(self, names: object, values: object, /) -> NoReturn:
        _refuse_weights("add_external_initializers")

    def add_external_initializers_from_files_in_memory(
        self, names: object, buffers: object, lengths: object, /
    ) -> NoReturn:
        _refuse_weights("add_external_initializers_from_files_in_memory")

    def _choose_devices(self) -> None:
        self._ignored["the choice of devices"] = "give `device` or `providers`"

    def _warn_of_ignored(self) -> None:
        if self.optimized_model_filepath:
            warn_ignored("optimized_model_filepath", "the command `tencast compile` saves code")
        _warn_of_logging(self.log_severity_level)
        for key, value in self._config.items():
            warn_of_entry(key, value)
        for what, reason in self._ignored.items():
            warn_ignored(what, reason)


class RunOptions:
    """An option that asks for what Tencast does not do warns as it is set, and not at each call."""

    __slots__ = (
        "_config",
        "_severity",
        "_terminate",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(
        self,
        log_severity_level: int = -1,
        log_verbosity_level: int = 0,
        logid: str = "",
        only_execute_path_to_fetches: bool = False,
        terminate: bool = False,
    ) -> None:
        self._config: dict[str, str] = {}
        self._terminate = Flag()
        self.log_severity_level = log_severity_level
        self.log_verbosity_level = log_verbosity_level
        self.logid = logid
        self.only_execute_path_to_fetches = only_execute_path_to_fetches
        self.terminate = terminate

    @property
    def terminate(self) -> bool:
        """While it is set, every call that has these options fails, even one that has begun."""
        return self._terminate.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.is_set = bool(value)

    @property
    def log_severity_level(self) -> int:
        return self._severity

    @log_severity_level.setter
    def log_severity_level(self, value: int) -> None:
        _warn_of_logging(value)
        self._severity = value

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        check_entry(key)
        warn_of_entry(key, value)
        self._config[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._config[key]

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise Error("adapters are not supported; feed their weights as inputs")
