import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]

# From pip-freeze.txt in googlecolab/backend-info, at commit 003ff57. Flax is left out: its
# 0.11.2 calls a function that JAX 0.11 has removed, so an install has to replace it.
COLAB = {
    "absl-py": "2.0.0",
    "filelock": "4.2.4",
    "huggingface-hub": "1.33.0",
    "ipython": "7.34.0",
    "jax": "0.11.1",
    "jinja2": "3.1.6",
    "lxml": "6.1.3",
    "matplotlib": "3.10.0",
    "nbformat": "5.11.1",
    "numpy": "2.1.3",
    "optax": "0.2.8",
    "orbax-checkpoint": "0.12.8",
    "packaging": "26.3",
    "pillow": "11.3.0",
    "protobuf": "6.33.6",
    "pytest": "8.4.2",
    "safetensors": "0.8.0",
    "scikit-image": "0.25.2",
    "scipy": "1.16.3",
    "tensorboard": "2.21.0",
    "timm": "1.0.30",
    "tinycss2": "1.5.1",
    "torch": "2.11.0",
    "torchvision": "0.26.0",
    "tqdm": "4.67.3",
    "transformers": "5.21.0",
}

GPL = re.compile(r"\bA?GPL|GNU (Affero )?General Public")
# Bundled parts that name the GPL without imposing it: GCC's runtime has an exception for the
# programs that link it, and FreeType may be taken under its own licence.
HARMLESS = re.compile(r"with[- ]GCC-exception|FTL OR GPL", re.IGNORECASE)


def test_the_requirements_admit_colabs_versions():
    texts = PROJECT["dependencies"] + [text for extra in EXTRAS.values() for text in extra]
    pinned = [
        (requirement, COLAB[name])
        for requirement in map(Requirement, texts)
        if (name := canonicalize_name(requirement.name)) in COLAB
    ]
    assert {"numpy", "pillow", "jax", "matplotlib"} <= {
        requirement.name for requirement, _ in pinned
    }
    assert [pair for pair in pinned if pair[1] not in pair[0].specifier] == []


def test_an_install_replaces_a_flax_that_fails_on_colabs_jax():
    requirements = map(Requirement, PROJECT["dependencies"])
    (flax,) = (requirement for requirement in requirements if requirement.name == "flax")
    assert not list(flax.specifier.filter(["0.11.2", "0.12.6"]))


@pytest.mark.parametrize("extra", ["cuda", "tpu"])
def test_an_accelerators_extra_is_one_that_jax_has(extra):
    # pip only warns of an unknown extra, and then installs a JAX for the CPU.
    (requirement,) = map(Requirement, EXTRAS[extra])
    (jax_extra,) = requirement.extras
    assert requirement.name == "jax"
    assert jax_extra.startswith(extra)
    assert jax_extra in metadata.metadata("jax").get_all("Provides-Extra")


def required_distributions():
    """The installed distributions that a plain install needs, directly or not."""
    visited = set()
    pending = list(map(Requirement, PROJECT["dependencies"]))
    while pending:
        requirement = pending.pop()
        for extra in ["", *requirement.extras]:
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                needs = map(Requirement, metadata.requires(requirement.name) or [])
                pending += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name: metadata.distribution(name) for name, _ in visited}


def gpl_statements(distribution):
    """Where a distribution puts itself, or a library that it bundles, under the GPL."""
    fields = distribution.metadata
    statements = [
        *fields.get_all("License-Expression", []),
        *fields.get_all("Classifier", []),
        # This field may hold a whole licence, and some discuss the GPL further down.
        *(text.strip().split("\n")[0] for text in fields.get_all("License", [])),
    ]
    for file in distribution.files:
        if file.parts[0].endswith(".dist-info") and re.search("LICEN|COPYING", file.name.upper()):
            text = file.locate().read_text("utf-8", "replace")
            statements += re.findall(r"^\s*Licen[sc]e\b.*:.*", text, re.MULTILINE)
    return [line for line in statements if GPL.search(line) and not HARMLESS.search(line)]


def test_no_required_dependency_is_under_the_gpl():
    distributions = required_distributions()
    assert {"pi-heif", "jaxlib", "tensorstore"} <= distributions.keys()
    statements = {name: gpl_statements(installed) for name, installed in distributions.items()}
    assert {name: lines for name, lines in statements.items() if lines} == {}


@pytest.mark.parametrize(("bundled", "is_gpl"), [("GPLv2", True), ("LGPLv3", False)])
def test_the_licence_check_sees_a_library_bundled_in_a_bsd_wheel(bundled, is_gpl, tmp_path):
    folder = tmp_path / "codec-1.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: codec\nLicense: BSD-3-Clause\n")
    (folder / "LICENSES_bundled.txt").write_text(f"Name: encoder\nLicense: {bundled}\n")
    (folder / "RECORD").write_text("codec-1.dist-info/LICENSES_bundled.txt,,\n")
    assert bool(gpl_statements(metadata.Distribution.at(folder))) == is_gpl
