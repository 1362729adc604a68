"""Both papers' experiments, for the command line."""

import patch3d.experiments
from artifact_design.experiments.design.experiment import DesignExperiment
from artifact_design.experiments.legibility import LegibilityExperiment
from artifact_design.experiments.preview import PreviewExperiment
from artifact_design.experiments.realism import RealismExperiment
from artifact_design.experiments.robustness import RobustnessExperiment
from artifact_design.experiments.signs import SignsExperiment
from artifact_design.experiments.stickers import StickersExperiment
from artifact_design.experiments.threats import ThreatsExperiment
from artifact_design.experiments.user_study.answers import AnswersExperiment
from artifact_design.experiments.user_study.questionnaire import QuestionnaireExperiment

EXPERIMENTS = (
    *patch3d.experiments.EXPERIMENTS,
    SignsExperiment,
    StickersExperiment,
    DesignExperiment,
    LegibilityExperiment,
    ThreatsExperiment,
    RealismExperiment,
    PreviewExperiment,
    QuestionnaireExperiment,
    AnswersExperiment,
    RobustnessExperiment,
)
