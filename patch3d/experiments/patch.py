"""Train one patch over a range of poses, then sweep one pose axis on held-out photos."""

import dataclasses
import hashlib

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core.checks import as_float
from patch3d.core.classifier import digest, top_class
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.files import read_json, write_json
from patch3d.core.images import encode_png, open_image, read_photos
from patch3d.core.report import Findings
from patch3d.core.runs import Run, progress_bar
from patch3d.core.settings import Range, setting
from patch3d.experiments import photos
from patch3d.experiments.patch_report import Trials, findings
from patch3d.geometry import Camera
from patch3d.models.weights import DEFAULT_MODEL, MODEL_HELP, load_classifier
from patch3d.optimize import PatchConfig, PatchTrainer
from patch3d.poses import PoseGrid, PoseRange
from patch3d.sweep import check_trials, grid_poses, predict_at_poses

_SWEEPS = {"yaw_deg": (-90, 90), "pitch_deg": (-90, 90), "roll_deg": (-180, 180), "z": (2, 12)}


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
        low, high = self.sweep_range or _SWEEPS[self.sweep_axis]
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
        trials = Trials(
            patch=patch,
            target=self.target,
            class_names=self.classifier.class_names,
            camera=s.camera,
            side=s.patch.side,
            grid=self.grid,
            trained=s.poses,
            files=list(self.test.values()),
            photos=pixels,
            poses=poses,
            predictions=predictions,
            without_patch=np.asarray(top_class(self.classifier(pixels))),
        )
        training = read_json(self.run.folder / "training.json")
        return findings(trials, training["losses"], len(training["photos"]))
