"""Where a scene's calibration comes from: measured or read from a file, and then the user's overrides."""

import logging

import numpy as np

from msan.calibration.band import BandCalibration, Calibration, Optics
from msan.calibration.blind import Known
from msan.calibration.finer_bands import against_finer_bands
from msan.calibration.guidance import Guidance
from msan.calibration.instruments import INSTRUMENTS
from msan.calibration.measure import measure
from msan.calibration.measure_guidance import measure_guidance
from msan.calibration.saved import SavedCalibration
from msan.errors import MsanError
from msan.fingerprint import digest
from msan.options import Overrides
from msan.raster import Guides, Layer, Scene
from msan.sensor import POINT_SAMPLING

log = logging.getLogger(__name__)

# Values that are this many times larger or smaller than a saved calibration expects are in other units. Within one
# data type it takes more, since water and cloud are far apart too.
OTHER_UNITS = 8
OTHER_UNITS_IN_SAME_TYPE = 50
TILES_ALIKE = 0.12  # in softness: other ground makes one sensor read this differently
MIN_TILE_PIXELS = 80**2  # for a tile's own reading to count against its mosaic's
GLANCE = 4  # windows that are enough to see that the units agree


class Calibrator:
    """Calibrates each scene once. Without `estimate`, blur and noise are not measured and stay zero.

    With `copies_finest`, the finest bands of a stack will only be copied, and nothing is measured of them.
    """

    def __init__(self, overrides: Overrides | None = None, estimate: bool = True, copies_finest: bool = False) -> None:
        self.overrides, self._estimate, self._copies_finest = overrides or Overrides(), estimate, copies_finest
        self.saved = SavedCalibration.load(path) if (path := self.overrides.calibration) else None
        self._known: dict[Scene, Calibration] = {}

    @property
    def signature(self) -> str:
        """Changes with whatever shapes its calibrations, other than the scene."""
        return digest(self.overrides.blur, self.overrides.negatives, self.saved and self.saved.calibration)

    def __call__(self, scene: Scene) -> Calibration:
        return {position: band.overridden(self.overrides) for position, band in self._found(scene).items()}

    def _found(self, scene: Scene) -> Calibration:
        if scene not in self._known:
            if scene.mosaic:
                bands, is_small = self._found(scene.mosaic), scene.layers[0].reader.grid.box.area < MIN_TILE_PIXELS
                if self._estimate and not (self.saved or is_small):
                    bands = _as_tile(self._measured(scene, bands), bands)
                self._known[scene] = bands | _beyond_its_guides(scene, bands)
            else:
                bands = self._from_file(scene, self.saved) if self.saved else self._measured(scene)
                for layer in scene.layers:
                    candidates = scene.finer_than(layer) if scene.is_guided and self._estimate else []
                    bands |= _with_guidance(layer, candidates, bands)
                self._known[scene] = bands
        return self._known[scene]

    def _measured(self, scene: Scene, mosaic: Calibration | None = None) -> Calibration:
        """With optics from the best evidence there is: a finer band, else the instrument's name, else edges."""
        bands: Calibration = {}
        coarser = [layer for layer in scene.layers if layer.placement.ratio > 1 and layer.imagery]
        for layer in (self._copies_finest and coarser) or scene.layers:
            known = self._known_optics(layer, scene) if self._estimate else None
            bands |= measure(layer, self._estimate, known, mosaic)
        copied = BandCalibration(valid_share=max((band.valid_share for band in bands.values()), default=0))
        return {position: bands.get(position, copied) for layer in scene.layers for position in layer.imagery}

    def _known_optics(self, layer: Layer, scene: Scene) -> Known | None:
        if self.overrides.blur != "auto":
            return Known(Optics(self.overrides.blur), "given")
        for guides in scene.finer_than(layer):
            if optics := against_finer_bands(layer, guides):
                return Known(optics, "finer band")
        return Known(optics, "product") if (optics := INSTRUMENTS.get(scene.instrument or "")) else None

    def _from_file(self, scene: Scene, saved: SavedCalibration) -> Calibration:
        path, name = self.overrides.calibration, scene.source.path
        if [entry is not None for entry in saved.calibration] != [band.role == "imagery" for band in scene.bands]:
            raise MsanError(
                f"{path} is for other bands than those of {name}. "
                "Give `msan info` the same --bands, --role and --stack."
            )
        calibration = {position: entry for position, entry in enumerate(saved.calibration) if entry}
        adapted: Calibration = {}
        for layer in scene.layers:
            adapted |= _in_own_units(layer, calibration, saved)
        if adapted:
            numbers = ", ".join(str(position + 1) for position in sorted(adapted))
            remedy = "Its blur, noise and strength are kept, and the range and contrast are measured anew."
            log.warning("%s was measured in other units than band %s of %s. %s", path, numbers, name, remedy)
        return calibration | adapted


def _with_guidance(layer: Layer, candidates: list[Guides], calibration: Calibration) -> Calibration:
    """By the finest guides that help any band. What a saved calibration says stands, if it is of such guides."""
    saved = [calibration[position].guidance for position in layer.imagery]
    if any(all(each and each.is_for(guides) for each in saved) for guides in candidates):
        return {}
    chosen: dict[int, Guidance] = {}
    for guides in candidates:
        measured = measure_guidance(layer, guides, calibration)
        if any(each.trust for each in measured.values()):
            chosen = measured
            break
        chosen = chosen or measured
    return {p: calibration[p].model_copy(update={"guidance": chosen.get(p)}) for p in layer.imagery}


def _beyond_its_guides(tile: Scene, calibration: Calibration) -> Calibration:
    """The bands that the mosaic's guides do not reach in this tile, without their guidance."""
    return {
        position: band.model_copy(update={"guidance": None})
        for layer in tile.layers
        for position in layer.imagery
        if (band := calibration[position]).guidance and not any(map(band.guidance.is_for, tile.finer_than(layer)))
    }


def _as_tile(own: Calibration, mosaic: Calibration) -> Calibration:
    """The mosaic's calibration, so that tiles meet without a seam. A tile that clearly differs keeps its sensor."""

    def differs(band: BandCalibration, shared: BandCalibration) -> bool:
        ours, theirs = (float(each.optics.sensor.softness) for each in (band, shared))
        one_is_point_sampled = (band.aliasing == POINT_SAMPLING) != (shared.aliasing == POINT_SAMPLING)
        return band.evidence != "none" and (one_is_point_sampled or abs(ours - theirs) > TILES_ALIKE)

    def own_sensor(band: BandCalibration, shared: BandCalibration) -> BandCalibration:
        noise = min(band.noise_in_data_units / (shared.contrast * shared.span), 1)
        update = {"noise": noise, "strength": band.strength, "caution": band.caution}
        return shared.with_optics(band.optics, band.evidence).model_copy(update=update)

    return {p: own_sensor(own[p], shared) if differs(own[p], shared) else shared for p, shared in mosaic.items()}


def _in_own_units(layer: Layer, calibration: Calibration, saved: SavedCalibration) -> Calibration:
    """The bands whose values are in other units, with their own levels. The sensor is the same in any units."""
    bands = layer.bands

    def agrees(position: int, magnitude: float) -> bool:
        same_type = saved.dtype_of(position) == str(bands[position].dtype)
        limit = OTHER_UNITS_IN_SAME_TYPE if same_type else OTHER_UNITS
        return 1 / limit < magnitude / _magnitude(calibration[position]) < limit

    if not (imagery := layer.imagery):
        return {}
    values, valid = layer.sample(imagery, GLANCE)
    glanced = np.abs(np.where(valid, values, 0).astype(float)).max((0, 2, 3))
    if all(map(agrees, imagery, glanced)):
        return {}
    return {
        position: calibration[position].model_copy(
            update=own.model_dump(include={"low", "span", "contrast", "negative", "guidance"})
        )
        for position, own in measure(layer, estimate=False).items()
        if own.strength and not agrees(position, _magnitude(own))  # an empty or flat band cannot tell
    }


def _magnitude(band: BandCalibration) -> float:
    return max(abs(band.low), abs(band.low + band.span))
