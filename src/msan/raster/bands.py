"""What a band holds, and which of its metadata stays true on a finer grid."""

import re
from dataclasses import dataclass, field

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from msan.options import Role

Tags = dict[str, dict[str, str]]  # by GDAL's namespace; the default one is ""

CLASS_WORDS = {"quality", "qa", "bqa", "qc", "mask", "fmask", "cloudmask", "flag", "flags", "bitmask"}
CLASS_WORDS |= {"scl", "class", "classes", "classification", "landcover"}
CLASS_FILES = re.compile(
    r"(^|[_.-])(SCL|QA_(PIXEL|RADSAT|AEROSOL)|(PIXEL|RADSAT|CLOUD)_QA|BQA|QA\d0|C?FMASK|MSK_CLASSI_B00)(_\d+m)?$",
    re.IGNORECASE,
)
STALE_TAGS = re.compile(
    r"STATISTICS_.*|TIFFTAG_.*(RESOLUTION.*|SAMPLEVALUE)|(.*#)?(GeoTransform|_FillValue|missing_value|actual_range)"
    r"|NODATA_VALUES|OVR_RESAMPLING_ALG|NETCDF_DIM_EXTRA|MSAN_.*",
    re.IGNORECASE,
)

# Shares of the shown pixels that are fully opaque: enough to tell true alpha alone, and enough if the rest is smooth.
MOSTLY_OPAQUE, PARTLY_OPAQUE = 0.5, 0.02
RAMP_TURNS = 0.1  # the share of steps at which a feathered edge may change direction; imagery does so far more often


@dataclass(frozen=True)
class Band:
    dtype: np.dtype
    role: Role = "imagery"
    nodata: float | None = None
    mask: str | None = None  # the source whose mask or alpha hides pixels of this band
    description: str | None = None
    colour: ColorInterp = ColorInterp.undefined
    scale: float = 1
    offset: float = 0
    unit: str | None = None
    tags: Tags = field(default_factory=dict)

    def as_uncertainty(self) -> "Band":
        """The band that holds this one's expected error, in the same units."""
        description = f"expected error of {self.description}" if self.description else "expected error"
        return Band(np.dtype("float32"), nodata=np.nan, description=description, scale=abs(self.scale), unit=self.unit)


def with_tags(tags: Tags, more: dict[str, str]) -> Tags:
    return tags | {"": tags.get("", {}) | more}


def lasting_tags(dataset: DatasetReader, index: int = 0) -> Tags:
    """A band's tags, or with index 0 the file's, less those about the old pixels."""
    return {
        namespace: {k: v for k, v in dataset.tags(index, ns=namespace or None).items() if not STALE_TAGS.fullmatch(k)}
        for namespace in ("", "IMAGERY")
    }


def class_evidence(band: Band, file_stem: str) -> str | None:
    """Why a band holds classes or bit flags. Its values cannot tell: dark imagery has few of them too."""
    if band.colour == ColorInterp.palette:
        return "it has a colour table"
    if not np.issubdtype(band.dtype, np.integer):
        return None
    description = band.description or ""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", description).lower())
    if CLASS_WORDS.intersection(words):
        return f"it is described as {description!r}"
    if CLASS_FILES.search(file_stem):
        return "of its file's name"
    return None


def is_opacity(sample: np.ndarray) -> bool:
    """Whether windows of a band tagged as alpha really are: mostly opaque, or fading in smooth ramps.

    Software tags the fourth of four bands as alpha unasked, and often that is near-infrared.
    """
    shown = sample[sample > 0]
    if not shown.size or (opaque := np.mean(shown == shown.max())) > MOSTLY_OPAQUE:
        return True
    turns = np.concatenate([(_slope(x)[..., 1:] * _slope(x)[..., :-1]).ravel() for x in (sample, sample.mT)])
    return bool(opaque > PARTLY_OPAQUE and np.sum(turns < 0) <= RAMP_TURNS * np.count_nonzero(turns))


def _slope(windows: np.ndarray) -> np.ndarray:
    return np.sign(np.diff(windows.astype(np.float32)))
