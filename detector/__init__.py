"""Object detection with Inflated Multinomial Matching."""

from typing import TYPE_CHECKING, Any

from detector.cpu import configure_openmp_spin

if TYPE_CHECKING:
    from detector.inference.detector import Detector

__all__ = ["Detector"]

configure_openmp_spin()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the web process and `immlab --help` do not pay for it.
    if name == "Detector":
        from detector.inference.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
