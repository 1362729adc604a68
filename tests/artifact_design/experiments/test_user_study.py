import base64
import csv
import functools
import http.server
import io
import json
import shutil
import threading
import time

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import artifact_design as ad
from artifact_design.experiments.user_study import questionnaire
from artifact_design.experiments.user_study.answer_files import read_answers
from artifact_design.experiments.user_study.answers import outlier_limit
from patch3d.core.errors import InputError
from patch3d.runner.run import Run

pytestmark = pytest.mark.usefixtures("quick_compiling")

HOSTILE = '=1+1, "</script><b>é'
HEADER = "participant,condition,question,questions,position,truth,answer,milliseconds\n"


@pytest.fixture
def open_browser(tmp_path):
    """Starts Chromium, each time on the same profile."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    def start(storage=True):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        plain = "headless no-sandbox disable-gpu disable-quic disable-dev-shm-usage"
        quiet = "disable-background-networking disable-component-update disable-sync no-first-run"
        for flag in f"{plain} {quiet}".split():
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
        preferences = {"download.default_directory": str(tmp_path / "saved")}
        if not storage:
            preferences["profile.default_content_setting_values.cookies"] = 2
        options.add_experimental_option("prefs", preferences)
        return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))

    return start


@pytest.fixture
def browser(open_browser):
    with open_browser() as driver:
        yield driver


@pytest.fixture(scope="module")
def standards(tmp_path_factory):
    """A folder with two designs of one standard, `dark` and `light`."""
    folder = tmp_path_factory.mktemp("standards")
    for name, level in [("dark", 0), ("light", 0.5)]:
        file = ad.save_standard(
            folder / name, ad.load_standard().with_colors(np.full((7, 3), level))
        )
        file.write_text(file.read_text().replace('"cyclists"', f"'{HOSTILE}'"), "utf-8")
    return folder


@pytest.fixture(scope="module")
def page(standards, train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    conditions = f"--conditions=original={standards}/dark,other={standards}/light"
    train(folder, "--experiment=questionnaire", conditions)
    return folder / "questionnaire.html"


@pytest.fixture
def served(page):
    """The page's address on a local web server."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=page.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{page.name}"
        server.shutdown()


def digest_of(page):
    return json.loads((page.parent / "results.json").read_text())["metrics"]["study"]


def click(browser, name):
    browser.find_element("id", name).click()


def answer(browser, count):
    for _ in range(count):
        browser.find_element("name", "answer").click()
        click(browser, "next")


def participant(browser):
    return browser.execute_script("return state")


def on_screen(browser):
    """The question's number and its picture."""
    picture = browser.find_element("id", "image").get_attribute("src")
    return browser.find_element("id", "count").text, picture


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def save(browser, folder):
    click(browser, "download")
    wait_until(lambda: list(folder.glob("*.csv")))


@pytest.mark.slow
def test_a_browser_answers_the_page_and_its_file_is_read_back(browser, page, tmp_path):
    browser.get(page.as_uri())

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
    save(browser, tmp_path / "saved")
    (person,) = read_answers(tmp_path / "saved").values()
    assert (person.condition, person.accuracy) == (shown["name"], 11 / 14)
    assert person.study == digest_of(page)
    (file,) = (tmp_path / "saved").glob("*.csv")
    assert "'" + HOSTILE in {
        row["truth"] for row in csv.DictReader(file.read_text("utf-8-sig").splitlines())
    }


@pytest.mark.slow
@pytest.mark.parametrize("from_server", [False, True])
def test_a_participant_who_leaves_the_page_finds_it_as_it_was(browser, page, served, from_server):
    link = served if from_server else page.as_uri()
    browser.get(link.replace("questionnaire.html", "report.html"))
    browser.get(link)
    assigned = participant(browser)
    browser.back()
    browser.get(link)
    assert participant(browser) == assigned  # Even before the first answer.

    click(browser, "begin")
    answer(browser, 3)
    before = participant(browser), on_screen(browser)
    assert before[1][0] == "Picture 4 of 14"
    for moves in [
        [browser.back, lambda: browser.get(link)],
        [browser.back, browser.forward],
        [browser.refresh],
        [lambda: browser.switch_to.new_window("tab"), lambda: browser.get(link)],
    ]:
        for move in moves:
            move()
        assert (participant(browser), on_screen(browser)) == before

    # The first tab follows the second, and goes on when that is closed.
    answer(browser, 2)
    after = participant(browser), on_screen(browser)
    browser.close()
    browser.switch_to.window(browser.window_handles[0])
    wait_until(lambda: (participant(browser), on_screen(browser)) == after)
    answer(browser, 1)
    assert len(participant(browser)["answers"]) == 6


def test_answers_outlast_the_browser_and_stay_with_their_study(open_browser, page, tmp_path):
    other_study = tmp_path / "other.html"
    other_study.write_text(page.read_text("utf-8").replace(digest_of(page), "study-0"), "utf-8")
    with open_browser() as browser:
        browser.get(page.as_uri())
        click(browser, "begin")
        answer(browser, 2)
        before = participant(browser)
    with open_browser() as browser:
        browser.get(other_study.as_uri())
        assert participant(browser)["name"] != before["name"]
        assert browser.find_element("id", "begin").is_displayed()
        browser.get(page.as_uri())
        assert participant(browser) == before


@pytest.mark.slow
def test_the_next_participant_at_a_computer_starts_afresh(browser, page, tmp_path):
    browser.get(page.as_uri())
    click(browser, "begin")
    answer(browser, 14)
    first = participant(browser)
    browser.refresh()
    assert participant(browser) == first  # Finished, but not yet saved.
    save(browser, tmp_path / "saved")
    assert list(read_answers(tmp_path / "saved")) == [first["name"]]
    assert browser.find_element("id", "download").is_displayed()  # In case the saving failed.

    browser.refresh()
    second = participant(browser)
    assert (second["begun"], second["answers"]) == (False, [])
    assert second["name"] != first["name"]

    # The second walks away, and a third takes over.
    click(browser, "begin")
    answer(browser, 1)
    browser.refresh()
    click(browser, "restart")
    browser.switch_to.alert.dismiss()
    assert len(participant(browser)["answers"]) == 1
    click(browser, "restart")
    browser.switch_to.alert.accept()
    assert participant(browser)["name"] != second["name"]
    assert browser.find_element("id", "begin").is_displayed()


def test_a_browser_that_refuses_storage_still_survives_a_reload(open_browser, served):
    with open_browser(storage=False) as browser:
        browser.get(served)
        refusal = browser.execute_script("try { localStorage } catch (error) { return error.name }")
        assert refusal == "SecurityError"
        click(browser, "begin")
        answer(browser, 2)
        browser.refresh()
        assert on_screen(browser)[0] == "Picture 3 of 14"


def test_the_digest_follows_the_study_and_not_the_device(standards, page, tmp_path, monkeypatch):
    def digest(conditions="original={0}/dark,other={0}/light", folder=standards, **changes):
        settings = questionnaire.QuestionnaireSettings(
            conditions=conditions.format(folder), **changes
        )
        return questionnaire.QuestionnaireExperiment(settings, Run(tmp_path / "run")).digest

    load_scenes = questionnaire.load_scenes

    def rounded_otherwise(source, standard):
        scenes = load_scenes("paper", standard)
        return jax.tree.map(lambda array: np.nextafter(array, np.float32(2)), scenes)

    monkeypatch.setattr(questionnaire, "load_scenes", rounded_otherwise)
    assert digest(folder=shutil.copytree(standards, tmp_path / "moved")) == digest_of(page)
    others = [
        digest(seed=1),
        digest(questions_per_class=3),
        digest(scenes="street"),
        digest("original={0}/light,other={0}/dark"),
        digest("original={0}/dark,renamed={0}/light"),
    ]
    assert len({digest_of(page), *others}) == 6


def simulated(name, condition, correct, questions=14):
    """No person gave these answers."""
    signs = ["no trucks", "children"]
    return "".join(
        f"simulated {name},{condition},{i + 1},{questions},{i + 1},{signs[i % 2]},"
        f"{signs[(i + (i >= correct)) % 2]},900\n"
        for i in range(questions)
    )


def of_study(study, lines):
    """A whole file with a digest. Those without one are as the first release saved them."""
    return HEADER.replace("\n", ",study\n") + lines.replace("\n", f",{study}\n")


def analyse(train, folder, correct):
    """Returns results.json for participants with these numbers of correct answers."""
    lines = "".join(
        simulated(f"{condition} {index}", condition, count)
        for condition, counts in correct.items()
        for index, count in enumerate(counts)
    )
    (folder / "answers.csv").write_text(of_study("study-1", lines))
    train(folder / "run", "--experiment=answers", f"--answers={folder}/answers.csv")
    return json.loads((folder / "run/results.json").read_text())


def test_a_few_mistakes_among_perfect_scores_are_no_outliers(train, tmp_path, capsys):
    correct = {"original": [14] * 20, "digital": [14] * 11 + [13, 12, 11] * 3}
    results = analyse(train, tmp_path, correct)
    metrics = results["metrics"]
    assert metrics["everyone"]["original"]["mean"] == 1
    assert metrics["everyone"]["digital"]["mean"] == pytest.approx(0.936, abs=5e-4)
    assert metrics["everyone"]["digital"]["test"]["p"] == pytest.approx(0.003, abs=5e-4)
    assert metrics["conditions"] == metrics["everyone"]
    assert (metrics["excluded"], metrics["study"], results["warnings"]) == (0, "study-1", [])
    assert "93.6% correct, by 20" in capsys.readouterr().out


@pytest.mark.parametrize("questions", [7, 14, 86])
def test_one_mistake_never_makes_an_outlier(questions):
    one_mistake = (questions - 1) / questions
    for people in range(2, 42):
        for slipped in range(people + 1):
            accuracies = np.array([one_mistake] * slipped + [1] * (people - slipped))
            assert outlier_limit(accuracies, questions) < one_mistake


def test_a_difference_that_the_exclusions_hide_is_reported(train, tmp_path, capsys):
    correct = {"original": [14, 13] * 15, "digital": [14, 13] * 4 + [7] * 6}
    results = analyse(train, tmp_path, correct)
    metrics = results["metrics"]
    assert metrics["excluded"] == 6
    assert metrics["everyone"]["digital"]["test"]["p"] < 0.05
    assert metrics["conditions"]["digital"]["test"]["p"] == pytest.approx(1)
    assert "depends on leaving out the outliers" in results["warnings"][0]
    printed = capsys.readouterr().out
    assert "Condition digital: 76.5% correct, by 14" in printed
    assert "Condition digital, without outliers: 96.4% correct, by 8" in printed


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("study-1", of_study("study-2", simulated("b", "x", 9)), "study-2, but .*a.csv.* study-1"),
        ("study-1", HEADER + simulated("b", "x", 9), "an unnamed study, but .* study-1"),
        ("", HEADER + simulated("b", "x", 9, questions=28), "28 questions, but .* has 14"),
        ("", HEADER + simulated("b", "x", 9).replace("children", "stop"), "'children', 'stop'"),
    ],
    ids=["two digests", "one digest", "other length", "other signs"],
)
def test_two_studies_are_never_pooled(tmp_path, first, second, message):
    (tmp_path / "a.csv").write_text(of_study(first, simulated("a", "x", 9)))
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(InputError, match=f"b.csv, line 2: .*{message}"):
        read_answers(tmp_path)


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
    on_everyone = stats.ttest_ind(correct["digital"], correct["original"], equal_var=False)
    assert metrics["everyone"]["digital"]["test"]["p"] == pytest.approx(on_everyone.pvalue)
    assert metrics["study"] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + simulated("a", "x", 9).split("\n", 1)[1], "has 13 of 14 answers"),
        (HEADER + simulated("a", "x", 9) + simulated("a", "x", 8), "line 24: contradicts"),
        (HEADER + simulated("a", "x", 9) + simulated("a", "x", 9, 12), "line 16: contradicts"),
        (simulated("a", "x", 9), "no participant column"),
        (HEADER + simulated("a", "x", 9).replace("children,9", "child,9"), "line 3: the answer"),
        (of_study("study-1", simulated("a", "x", 9)) + "Total\n", "line 16: has no truth"),
        (HEADER, "holds no answers"),
    ],
)
def test_faulty_answers_name_their_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_answers(tmp_path / "a.csv")
