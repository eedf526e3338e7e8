"""Where pixels lie: rectangles of them, and their place on the ground."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import rasterio.shutil
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader, MemoryFile
from rasterio.rpc import RPC
from rasterio.transform import rowcol
from rasterio.warp import transform_bounds

from msan.raster.gdal import explaining

ALIGNMENT = 0.01  # of a pixel: files round their corners and pixel sizes
MAX_STRETCH = 0.05  # how far from a whole ratio the pixel sizes of a stack may be


class Box(NamedTuple):
    """A rectangle of whole pixels. `bottom` and `right` are outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Of rows and columns, which rasterio takes as a window."""
        return (self.top, self.bottom), (self.left, self.right)

    def __and__(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def __or__(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def shifted(self, rows: int, columns: int) -> "Box":
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def enlarged(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def reduced(self, factor: int) -> "Box":
        """The coarser pixels that cover this box."""
        return Box(self.top // factor, self.left // factor, -(-self.bottom // factor), -(-self.right // factor))

    def filled(self, factor: int) -> "Box":
        """The coarser pixels that lie wholly in this box."""
        return Box(-(-self.top // factor), -(-self.left // factor), self.bottom // factor, self.right // factor)

    def relative_to(self, outer: "Box") -> "Box":
        return self.shifted(-outer.top, -outer.left)

    def within(self, outer: "Box") -> tuple[Any, slice, slice]:
        """The index that cuts this box from an array holding `outer`."""
        rows, columns = self.relative_to(outer).ranges
        return ..., slice(*rows), slice(*columns)

    def tiles(self, size: int) -> Iterator["Box"]:
        for top in range(self.top, self.bottom, size):
            for left in range(self.left, self.right, size):
                yield Box(top, left, top + size, left + size) & self

    def halves(self) -> tuple["Box", "Box"]:
        """Top and bottom if it is taller than wide, and otherwise left and right."""
        row, column = (self.top + self.bottom) // 2, (self.left + self.right) // 2
        if self.shape[0] > self.shape[1]:
            return self._replace(bottom=row), self._replace(top=row)
        return self._replace(right=column), self._replace(left=column)

    def sample(self, size: int, count: int) -> list["Box"]:
        """About `count` windows at most, evenly spread from edge to edge."""
        needed = [math.ceil(side / size) for side in self.shape]
        across = min(needed[1], max(math.isqrt(count), count // needed[0]))
        counts = min(needed[0], max(1, count // across)), across
        tops, lefts = (
            np.linspace(start, start + max(0, side - size), n).astype(int)
            if n > 1
            else [start + max(0, side - size) // 2]
            for start, side, n in zip(self[:2], self.shape, counts, strict=True)
        )
        return [Box(0, 0, size, size).shifted(int(top), int(left)) & self for top in tops for left in lefts]


class Placement(NamedTuple):
    """Where a coarser or equal grid lies on a base grid. Its corner may be a fraction of a pixel off the base's."""

    top: float = 0  # in the base's pixels
    left: float = 0
    ratio: int = 1  # base pixels to one of its own
    stretch: tuple[float, float] = 1, 1  # its pixels' height and width, as shares of what the ratio says

    @property
    def pixel_size(self) -> tuple[float, float]:
        return self.ratio * self.stretch[0], self.ratio * self.stretch[1]

    @property
    def is_aligned(self) -> bool:
        return self.top % 1 == self.left % 1 == 0 and self.stretch == (1, 1)

    def relative_to(self, box: Box) -> "Placement":
        """On the base cut to `box`."""
        return self._replace(top=self.top - box.top, left=self.left - box.left)

    def footprint(self, box: Box) -> Box:
        """The base pixels that lie wholly within a box of its own."""
        edges = (np.reshape(box, (2, 2)) * self.pixel_size + self[:2]).round(5)
        return Box(*map(math.ceil, edges[0]), *map(math.floor, edges[1]))

    def covering(self, box: Box) -> Box:
        """Its own pixels that cover a box of the base."""
        edges = ((np.reshape(box, (2, 2)) - self[:2]) / self.pixel_size).round(5)
        return Box(*map(math.floor, edges[0]), *map(math.ceil, edges[1]))


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    transform: Affine | None = None
    crs: CRS | None = None
    gcps: tuple[GroundControlPoint, ...] = ()
    rpcs: RPC | None = None

    @classmethod
    def of(cls, dataset: DatasetReader) -> "Grid":
        transform = dataset.transform if _has_transform(dataset) else None
        gcps, gcp_crs = ([], None) if transform else dataset.gcps
        return cls(dataset.height, dataset.width, transform, gcp_crs or dataset.crs, tuple(gcps), dataset.rpcs)

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def profile(self) -> dict[str, Any]:
        place = {"transform": self.transform, "crs": self.crs, "gcps": list(self.gcps), "rpcs": self.rpcs}
        if self.gcps and not self.crs:
            place["crs"] = CRS()  # rasterio will not write GCPs with None
        return {"height": self.height, "width": self.width} | {k: v for k, v in place.items() if v not in (None, [])}

    def cropped(self, box: Box, scale: int = 1) -> "Grid":
        """The grid of `box` with pixels `scale` times finer. The box may reach outside."""
        transform = self.transform and self.transform @ Affine.translation(box.left, box.top) @ Affine.scale(1 / scale)
        gcps = tuple(
            GroundControlPoint((p.row - box.top) * scale, (p.col - box.left) * scale, p.x, p.y, p.z, p.id, p.info)
            for p in self.gcps
        )
        rpcs = self.rpcs
        if rpcs:  # they count from the centre of the first pixel
            moved = {
                "line_off": (rpcs.line_off - box.top + 0.5) * scale - 0.5,
                "samp_off": (rpcs.samp_off - box.left + 0.5) * scale - 0.5,
                "line_scale": rpcs.line_scale * scale,
                "samp_scale": rpcs.samp_scale * scale,
            }
            rpcs = RPC(**rpcs.to_dict() | moved)
        height, width = box.enlarged(scale).shape
        return replace(self, height=height, width=width, transform=transform, gcps=gcps, rpcs=rpcs)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, also of a rotated or south-up grid."""
        transform = self.transform or Affine.identity()
        x, y = zip(*(transform @ (column, row) for column in (0, self.width) for row in (0, self.height)), strict=True)
        return min(x), min(y), max(x), max(y)

    def covering(self, bounds: tuple[float, float, float, float], crs: CRS | None = None) -> Box:
        """The pixels that west, south, east, north touch. Without georeferencing, these count pixels."""
        if crs and self.crs and crs != self.crs:
            with explaining("Cannot bring these bounds to the raster's CRS", "Check that they show the same ground."):
                bounds = transform_bounds(crs, self.crs, *bounds)
        west, south, east, north = bounds
        transform = None if self.transform == Affine.identity() else self.transform  # a placeholder beside RPCs
        locator = transform or list(self.gcps) or self.rpcs or Affine.identity()
        heights = [self.rpcs.height_off] * 4 if self.rpcs else None
        with explaining("Cannot place --bounds on this raster", "Warp it to a regular grid first."):
            corners = rowcol(locator, [west, west, east, east], [south, north, south, north], heights, op=float)
        # Bounds on a pixel's edge must not take in its neighbour through rounding.
        pixels = np.nan_to_num(np.array(corners)).clip(-1, max(self.height, self.width) + 1).round(5)
        return Box(*map(math.floor, pixels.min(1)), *map(math.ceil, pixels.max(1))) & self.box

    def locate(self, other: "Grid") -> Placement | None:
        """Where `other` lies on this grid. None unless its pixels are parallel, and near a whole multiple of these."""
        if not (self.transform and other.transform):
            return Placement() if self._georeferencing == other._georeferencing else None
        if not (measured := self.offsets_and_sizes(other)):
            return None
        top, left, height, width = measured
        ratio = max(1, round(width))
        stretch = height / ratio, width / ratio
        return Placement(top, left, ratio, stretch) if all(abs(x - 1) <= MAX_STRETCH for x in stretch) else None

    def offsets_and_sizes(self, other: "Grid") -> tuple[float, float, float, float] | None:
        """The top and left of a parallel grid, and its pixels' height and width, all in this one's pixels."""
        if not (self.transform and other.transform) or (self.crs and other.crs and self.crs != other.crs):
            return None
        relative = ~self.transform @ other.transform
        skew = max(abs(relative.b) * other.height, abs(relative.d) * other.width)
        if skew > ALIGNMENT or min(relative.a, relative.e) <= 0:
            return None

        def rounded(value: float, times: int = 1) -> float:
            return round(value) if abs(value - round(value)) * times <= ALIGNMENT else value

        sizes = rounded(relative.e, other.height), rounded(relative.a, other.width)
        return rounded(relative.f), rounded(relative.c), *sizes

    @property
    def pixel_area(self) -> float:
        return abs(self.transform.determinant) if self.transform else 1

    @property
    def pixel_metres(self) -> float | None:
        projected = self.transform and self.crs and self.crs.is_projected
        return math.sqrt(self.pixel_area) * self.crs.linear_units_factor[1] if projected and self.crs else None

    @property
    def _georeferencing(self) -> tuple[Any, ...]:
        return self.box, self.transform, [(p.row, p.col, p.x, p.y) for p in self.gcps], self.rpcs

    def __str__(self) -> str:
        size = f"{self.width} x {self.height} px"
        if not (t := self.transform):
            return (
                f"{size}, {'placed by GCPs' if self.gcps else 'placed by RPCs' if self.rpcs else 'not georeferenced'}"
            )
        crs = "no CRS" if not self.crs else ":".join(self.crs.to_authority() or ["custom CRS"])
        return f"{size} of {math.hypot(t.a, t.d):.6g} x {math.hypot(t.b, t.e):.6g} from ({t.c:.10g}, {t.f:.10g}), {crs}"


def _has_transform(dataset: DatasetReader) -> bool:
    """rasterio gives the identity for a file without one. GDAL's own description tells that from a stored identity."""
    if dataset.transform != Affine.identity():
        return True
    with MemoryFile(ext=".vrt") as description:
        rasterio.shutil.copy(dataset, description.name, driver="VRT")
        return b"<GeoTransform>" in description.read()
