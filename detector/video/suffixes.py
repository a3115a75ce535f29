"""The file name suffixes of videos. This module does not import PyAV."""

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()  # noqa: SIM905
)
# TypeScript source files use this too, so the suffix alone does not prove that a file should hold a video.
AMBIGUOUS_SUFFIXES = frozenset({".ts"})
