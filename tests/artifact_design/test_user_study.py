import base64
import csv
import io
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import artifact_design as ad
from artifact_design.experiments.answers import read_answers

pytestmark = pytest.mark.usefixtures("quick_compiling")

HOSTILE = '=1+1, "</script><b>é'
HEADER = "participant,condition,question,questions,position,truth,answer,milliseconds\n"


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "disable-background-networking disable-component-update disable-sync no-first-run"
    for (
        flag
    ) in f"headless no-sandbox disable-gpu disable-quic disable-dev-shm-usage {quiet}".split():
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(tmp_path / "saved")}
    )
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_a_browser_answers_the_page_and_its_file_is_read_back(browser, train, tmp_path):
    for name, level in [("dark", 0), ("light", 0.5)]:
        file = ad.save_standard(
            tmp_path / name, ad.load_standard().with_colors(np.full((7, 3), level))
        )
        file.write_text(file.read_text().replace('"cyclists"', f"'{HOSTILE}'"), "utf-8")
    conditions = f"--conditions=original={tmp_path}/dark,other={tmp_path}/light"
    train(tmp_path / "study", "--experiment=questionnaire", conditions)
    browser.get((tmp_path / "study/questionnaire.html").as_uri())

    study, draws = browser.execute_script("return [study, Array.from({length: 400}, assign)]")
    assert 150 < sum(draw["condition"] for draw in draws) < 250
    assert len({tuple(draw["order"]) for draw in draws}) == 400
    assert np.bincount(study["labels"]).tolist() == [2] * 7
    for pair in zip(*(condition["images"] for condition in study["conditions"]), strict=True):
        dark, light = (
            np.int32(Image.open(io.BytesIO(base64.b64decode(p.split(",")[1])))) for p in pair
        )
        # Above the sign, only a change of contrast passes on its colour, evenly.
        assert (dark - light)[:4].std((0, 1)).max() < 1 < np.ptp(dark - light)

    assert browser.find_elements("tag name", "figcaption")[-1].text == HOSTILE
    browser.find_element("id", "begin").click()
    for position in range(14):
        if position == 5:
            browser.refresh()
            browser.find_element("id", "next").click()  # Without a choice, nothing happens.
        assert browser.find_element("id", "count").text == f"Picture {position + 1} of 14"
        source = browser.find_element("id", "image").get_attribute("src")
        (shown,) = (c for c in study["conditions"] if source in c["images"])
        truth = study["labels"][shown["images"].index(source)]
        browser.find_elements("name", "answer")[(truth + (position < 3)) % 7].click()
        browser.find_element("id", "next").click()
    browser.find_element("id", "download").click()
    deadline = time.monotonic() + 60
    while not list((tmp_path / "saved").glob("*.csv")) and time.monotonic() < deadline:
        time.sleep(0.1)
    (person,) = read_answers(tmp_path / "saved").values()
    assert (person.condition, person.accuracy) == (shown["name"], 11 / 14)
    (file,) = (tmp_path / "saved").glob("*.csv")
    assert "'" + HOSTILE in {
        row["truth"] for row in csv.DictReader(file.read_text("utf-8-sig").splitlines())
    }


def simulated(name, condition, correct):
    """No person gave these answers."""
    signs = ["no trucks", "children"]
    return "".join(
        f"simulated {name},{condition},{i + 1},14,{i + 1},{signs[i % 2]},"
        f"{signs[(i + (i >= correct)) % 2]},900\n"
        for i in range(14)
    )


def test_the_statistics_of_simulated_answers_are_scipys(train, tmp_path):
    rng = np.random.default_rng(0)
    correct = {
        "original": [*rng.integers(12, 15, 20), 2],
        "digital": [*rng.integers(11, 15, 15), 5],
    }
    (tmp_path / "answers").mkdir()
    for condition, counts in correct.items():
        for index, count in enumerate(counts):
            text = HEADER + simulated(f"{condition} {index}", condition, count)
            if index % 2:  # As a spreadsheet saves it.
                text = "\ufeff" + text.replace(",", ";").replace("\n", "\r\n") + ";;;\r\n"
                text = text.replace("no trucks", "No\xa0trucks", 1)
            (tmp_path / f"answers/{condition}{index}.csv").write_bytes(text.encode())
    shutil.copy(tmp_path / "answers/digital0.csv", tmp_path / "answers/digital0 (1).csv")
    metrics = train(tmp_path / "run", "--experiment=answers", f"--answers={tmp_path}/answers")
    digital, original = (np.array(correct[name][:-1]) / 14 for name in ("digital", "original"))
    expected = stats.ttest_ind(digital, original, equal_var=False)
    found = metrics["conditions"]["digital"]
    assert (metrics["excluded"], found["participants"]) == (2, 15)
    assert list(found["test"].values()) == pytest.approx(
        [digital.mean() - original.mean(), *expected]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + simulated("a", "x", 9).split("\n", 1)[1], "has 13 of 14 answers"),
        (HEADER + simulated("a", "x", 9) + simulated("a", "x", 8), "line 24: contradicts"),
        (simulated("a", "x", 9), "no participant column"),
        (HEADER + simulated("a", "x", 9).replace("children,9", "child,9"), "line 3: the answer"),
        (HEADER, "holds no answers"),
    ],
)
def test_faulty_answers_name_their_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_answers(tmp_path / "a.csv")
