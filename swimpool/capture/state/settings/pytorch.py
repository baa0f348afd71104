"""The row for torch. Nothing here starts CUDA."""

from typing import Any

from swimpool.capture.state.settings.rows import (
    Option,
    attribute,
    attributes,
    combined,
    functions,
    row_of,
)

_inference_mode: list[Any] = []  # the one that was entered here, if any


def _read_device(torch: Any) -> str:
    """Unlike `get_default_device`, this makes no tensor on the device."""
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [mode.device for mode in modes if type(mode).__name__ == "DeviceContext"]
    return str(devices[-1]) if devices else "cpu"


def _write_inference_mode(torch: Any, is_on: bool) -> None:
    if _inference_mode:
        _inference_mode.pop().__exit__(None, None, None)
    if is_on:
        _inference_mode.append(torch.inference_mode())
        _inference_mode[0].__enter__()


def _autocast(device: str) -> Option:
    def read(torch: Any) -> str | None:
        dtype = torch.get_autocast_dtype(device)
        return str(dtype).removeprefix("torch.") if torch.is_autocast_enabled(device) else None

    def write(torch: Any, dtype: str | None) -> None:
        torch.set_autocast_enabled(device, dtype is not None)
        if dtype is not None:
            torch.set_autocast_dtype(device, getattr(torch, dtype))

    return Option(None, read, write)


def _older(option: Option) -> Option:
    """torch refuses to read an older TF32 flag once a newer `fp32_precision` contradicts it."""

    def read(torch: Any) -> Any:
        try:
            return option.read(torch)
        except RuntimeError:
            return option.default

    return option._replace(read=read)


_TF32 = {
    "cuda.matmul.allow_tf32": _older(attribute("backends.cuda.matmul.allow_tf32", False)),
    "cudnn.allow_tf32": _older(attribute("backends.cudnn.allow_tf32", True)),
    "float32_matmul_precision": _older(
        functions("get_float32_matmul_precision", "set_float32_matmul_precision", "highest")
    ),
    **attributes(
        {
            "backends.fp32_precision": "none",
            "backends.cudnn.fp32_precision": "none",
            "backends.cudnn.conv.fp32_precision": "tf32",
            "backends.cudnn.rnn.fp32_precision": "tf32",
            "backends.cuda.matmul.fp32_precision": "none",
            "backends.mkldnn.matmul.fp32_precision": "none",
            "backends.mkldnn.conv.fp32_precision": "none",
            "backends.mkldnn.rnn.fp32_precision": "none",
        }
    ),
}
_FLAGS = {
    "backends.cudnn.enabled": True,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.deterministic": False,
    "backends.mkldnn.enabled": True,
    "backends.mkldnn.deterministic": False,
}
_PRINTING = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}

_OPTIONS = {
    "default_dtype": Option(
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "default_device": Option(
        "cpu",
        _read_device,
        lambda torch, name: torch.set_default_device(None if name == "cpu" else name),
    ),
    "autograd": combined(
        {
            "inference_mode": Option(
                False, lambda torch: torch.is_inference_mode_enabled(), _write_inference_mode
            ),
            "grad_enabled": functions("is_grad_enabled", "set_grad_enabled", True),
        }
    ),
    "detect_anomaly": Option(
        (False, True),
        lambda torch: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda torch, value: torch.set_anomaly_enabled(*value),
    ),
    "deterministic": functions("get_deterministic_debug_mode", "set_deterministic_debug_mode", 0),
    "autocast.cpu": _autocast("cpu"),
    "autocast.cuda": _autocast("cuda"),
    "tf32": combined(_TF32),
    **attributes(_FLAGS),
    **{
        f"printing.{name}": attribute(f"_tensor_str.PRINT_OPTS.{name}", default)
        for name, default in _PRINTING.items()
    },
}

ROW = row_of(
    "torch",
    "torch",
    _OPTIONS,
    covers="torch.set_default_* torch.*set_grad_enabled torch.*.set_detect_anomaly "
    "torch.set_anomaly_enabled torch.*_deterministic_* torch.set_autocast_* "
    "torch.set_float32_matmul_precision torch.*.allow_tf32 torch.*.fp32_precision "
    "torch.set_printoptions " + " ".join(f"torch.{path}" for path in _FLAGS),
)
