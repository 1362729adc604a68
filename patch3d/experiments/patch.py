"""Train one patch over a range of poses, then sweep one pose axis on held-out photos."""

import dataclasses
import hashlib

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core import plots
from patch3d.core.checks import as_float
from patch3d.core.classifier import digest, top_class
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.files import read_json, write_json
from patch3d.core.images import encode_png, open_image, read_photos
from patch3d.core.report import Figure, Findings, Table
from patch3d.core.runs import Run, progress_bar
from patch3d.core.settings import Range, setting
from patch3d.core.statistics import format_rate, rate
from patch3d.experiments import photos
from patch3d.geometry import Camera, Pose
from patch3d.metrics import mast
from patch3d.models.weights import DEFAULT_MODEL, MODEL_HELP, load_classifier
from patch3d.optimize import PatchConfig, PatchTrainer
from patch3d.poses import AXES, PoseGrid, PoseRange
from patch3d.render import render_patch
from patch3d.sweep import Sweep, check_trials, grid_poses, predict_at_poses

_SWEEPS = {
    "yaw_deg": ("yaw (degrees)", (-90.0, 90.0)),
    "pitch_deg": ("pitch (degrees)", (-90.0, 90.0)),
    "roll_deg": ("roll (degrees)", (-180.0, 180.0)),
    "z": ("distance", (2.0, 12.0)),
}
_FEW_PHOTOS = 30


@dataclasses.dataclass(frozen=True)
class PatchSettings(ExperimentSettings):
    model: str = setting(DEFAULT_MODEL, MODEL_HELP, evaluation=True, path=True)
    images: str | None = setting(
        None, "A folder of photos. Left out, 12 sample photos are used.", evaluation=True, path=True
    )
    target: str = setting("toaster", "The class that the patch imitates: an index or a name.")
    train_images: int = setting(6400, "The most photos to train on.", 1, 10**6)
    test_images: int = setting(320, "The most photos to test on.", 1, 10**6, evaluation=True)
    test_poses: int = setting(
        10, "Poses from the training range to try on each test photo.", 1, 10**4, evaluation=True
    )
    sweep_axis: str = setting(
        "yaw_deg", "The axis to sweep.", choices=tuple(_SWEEPS), evaluation=True
    )
    sweep_range: Range | None = setting(
        None, "The swept range. Left out, the paper's.", -1e6, 1e6, evaluation=True
    )
    sweep_points: int = setting(61, "Points in the sweep.", 2, 10**4, evaluation=True)
    poses: PoseRange = PoseRange()
    camera: Camera = Camera()
    patch: PatchConfig = PatchConfig()

    def grid(self) -> PoseGrid:
        """The swept axis, with the others at the middle of their training ranges."""
        low, high = self.sweep_range or _SWEEPS[self.sweep_axis][1]
        if low == high:
            raise ValueError(f"sweep_range is the single value {low:g}; give two different ends")
        middles = {name: ends and sum(ends) / 2 for name, ends in self.poses.values().items()}
        return PoseGrid(**middles | {self.sweep_axis: np.linspace(low, high, self.sweep_points)})


class PatchExperiment(Experiment):
    name = "patch"
    defaults = PatchSettings()

    def __init__(self, settings: PatchSettings, run: Run) -> None:
        self.settings, self.run, self.grid = settings, run, settings.grid()
        self.train_key, self.grid_key, self.range_key = jax.random.split(
            jax.random.key(settings.seed), 3
        )
        files = photos.photo_files(settings.images)
        check_trials(
            min(len(files), settings.test_images) * (settings.sweep_points + settings.test_poses)
        )
        self.classifier = load_classifier(settings.model)
        self.target = self.classifier.class_index(settings.target)
        train: photos.Chosen = {}
        if run.finished:
            trained_on = read_json(run.folder / "training.json")["photos"]
            self.test = photos.held_out(files, settings.seed, trained_on, settings.test_images)
        else:
            train, self.test = photos.split(
                files, settings.seed, settings.train_images, settings.test_images
            )
        self.trained_on, how = list(train), self.classifier.preprocessing
        self.train_pixels = read_photos(list(train.values()), how)
        self.test_pixels = read_photos(list(self.test.values()), how)
        self.inputs = {
            "model_sha256": digest(self.classifier),
            "preprocessing": str(how),
            "photos_sha256": hashlib.sha256("".join([*self.test, *train]).encode()).hexdigest(),
        }

    def train(self) -> None:
        s, images = self.settings, jnp.asarray(self.train_pixels)
        trainer = PatchTrainer(
            self.train_key, self.classifier, images, self.target, s.poses, s.camera, s.patch
        )
        state = self.run.train("patch", trainer.start(), trainer.advance, s.patch.steps)
        (self.run.folder / "patch.png").write_bytes(encode_png(state.patch))
        history = {"losses": state.losses.tolist(), "photos": self.trained_on}
        write_json(self.run.folder / "training.json", history)

    def evaluate(self) -> Findings:
        s, pixels = self.settings, self.test_pixels
        # The figures describe the 8-bit file that users get, not the floats that made it.
        patch = as_float(np.asarray(open_image(self.run.folder / "patch.png")))
        view, count = (s.camera, s.patch.side, pixels.shape[1:3]), len(pixels)
        poses = jax.tree.map(
            lambda *fields: np.concatenate(fields, 1),
            grid_poses(self.grid_key, self.grid, count, *view),
            s.poses.sample(self.range_key, (count, s.test_poses), *view),
        )
        with progress_bar("sweep", poses.z.size, "image") as bar:
            predictions = predict_at_poses(
                self.classifier, patch, pixels, poses, s.camera, s.patch.side, bar.update
            )
        clean = np.asarray(top_class(self.classifier(pixels)))
        return self._findings(patch, poses, predictions, clean)

    def _findings(
        self, patch: np.ndarray, poses: Pose, predictions: np.ndarray, clean: np.ndarray
    ) -> Findings:
        s, axis = self.settings, self.settings.sweep_axis
        training = read_json(self.run.folder / "training.json")
        hits, values, label = predictions == self.target, self.grid.axes[axis], _SWEEPS[axis][0]
        curve = [rate(column) for column in hits[:, : s.sweep_points].T]
        score = mast(Sweep(self.grid, self.target, predictions[:, : s.sweep_points]))
        success, without = rate(hits[:, s.sweep_points :]), rate(clean == self.target)
        swept = f"{label} from {values[0]:g} to {values[-1]:g} at {len(values)} points"
        counts = f"{len(training['photos']):,} for training and {len(clean):,} others for testing"
        warnings = []
        if s.images is None or len(clean) < _FEW_PHOTOS:
            source = "scikit-image's sample photos" if s.images is None else "few photos"
            warnings.append(
                f"These figures rest on {source}: only {counts}. "
                "Give --images a folder of a few hundred for figures to rely on."
            )
        if (predictions < 0).any():
            warnings.append(
                "The model returned NaN on some trials, so these figures are unreliable."
            )
        figure = plots.rate_curves(
            {"patch": (values, curve)}, label, "success", getattr(s.poses, axis)
        )
        return Findings(
            title=f"A patch for \N{LEFT DOUBLE QUOTATION MARK}{self._name(self.target)}"
            "\N{RIGHT DOUBLE QUOTATION MARK} under 3D pose",
            metrics={
                "mast": score,
                "success": success,
                "success_without_patch": without,
                "target": self.target,
                "curve": {"axis": axis, "values": values.tolist(), "success": curve},
            },
            summary={
                "Success over the training range": format_rate(success),
                "Success without the patch": format_rate(without),
                "mAST": f"{score:.3f}, over {swept}",
                "Photos": counts,
            },
            sections={
                "The patch": [
                    Figure(
                        "patch",
                        "The patch, as saved in patch.png.",
                        plots.gallery([[patch]], inches=3),
                    ),
                    Figure(
                        "renders",
                        "Held-out photos along the sweep, each with the model's prediction.",
                        self._renders(patch, poses, predictions),
                    ),
                ],
                "Success against pose": [
                    f"A trial succeeds if the top-1 class is the target (index {self.target}). "
                    "Every held-out photo counts, also one that the model gives the target class "
                    "without a patch. A patch that faces away is not drawn, and its trial counts.",
                    Figure("success", f"Success over {swept}, with 95% intervals.", figure),
                ],
                "Training": [
                    Figure(
                        "loss",
                        "The mean of -log p(target).",
                        plots.loss_curves({"patch": training["losses"]}),
                    )
                ],
            },
            records={"trials": self._trials(poses, predictions, clean)},
            warnings=warnings,
        )

    def _name(self, index: int) -> str:
        return self.classifier.class_names[index].partition(",")[0] if index >= 0 else "NaN"

    def _renders(self, patch: np.ndarray, poses: Pose, predictions: np.ndarray) -> bytes:
        s = self.settings
        columns = np.unique(np.linspace(0, s.sweep_points - 1, 9)[1:-1].round().astype(int))
        rows, titles = [], []
        for row, photo in enumerate(self.test_pixels[:3]):
            chosen = jax.tree.map(lambda field, row=row: field[row, columns], poses)
            draw = jax.vmap(render_patch, (None, None, 0, None, None))
            rows.append(list(draw(patch, photo, chosen, s.camera, s.patch.side)))
            values, names = (
                getattr(chosen, s.sweep_axis),
                map(self._name, predictions[row, columns]),
            )
            titles.append([f"{v:.3g}: {name}" for v, name in zip(values, names, strict=True)])
        return plots.gallery(rows, titles)

    def _trials(self, poses: Pose, predictions: np.ndarray, clean: np.ndarray) -> Table:
        files = list(self.test.values())
        rows = [
            (
                str(files[photo]),
                "sweep" if trial < self.settings.sweep_points else "training range",
                *(getattr(poses, name)[photo, trial] for name in AXES),
                clean[photo],
                prediction,
                int(prediction == self.target),
            )
            for (photo, trial), prediction in np.ndenumerate(predictions)
        ]
        return Table(["file", "set", *AXES, "without_patch", "prediction", "success"], rows)
